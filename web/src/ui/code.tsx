import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { useLoad } from "../load";
import type { Problem } from "../types";
import type { Editor, Options } from "./codemirror";
import { ErrorNotice } from "./feedback";

/** The editor is most of the web UI's size, so it is fetched when first shown. */
export function Code(props: Options & { problems?: Problem[]; line?: number }): VNode {
  const holder = useRef<HTMLDivElement>(null);
  const latest = useRef(props);
  latest.current = props;
  const { value: library, error } = useLoad(() => import("./codemirror"), []);
  const [editor, setEditor] = useState<Editor>();
  useLayoutEffect(() => {
    if (!library || !holder.current) return undefined;
    const mounted = library.mount(holder.current, {
      ...latest.current,
      onChange: (text) => {
        latest.current.onChange(text);
      },
      shortcuts: Object.fromEntries(Object.keys(props.shortcuts).map((key) => [key, () => latest.current.shortcuts[key]?.()])),
    });
    setEditor(mounted);
    return mounted.destroy;
  }, [library, props.file]);
  useLayoutEffect(() => editor?.setText(props.text), [editor, props.text]);
  useLayoutEffect(() => editor?.mark(props.problems ?? []), [editor, props.problems]);
  useLayoutEffect(() => editor?.goTo(props.line ?? 1), [editor, props.line]);
  return error ? <ErrorNotice error={error} /> : <div class="code" ref={holder} />;
}
