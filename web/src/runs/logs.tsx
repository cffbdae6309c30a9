import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

import { get } from "../api";
import { hasEnded } from "../format";
import { useLoad } from "../load";
import { withQuery } from "../router";
import type { Run } from "../types";
import { Loaded } from "../ui/feedback";

const followEvery = 700;
/** A browser is slow to lay out more. */
const longestShown = 300_000;

/** Keeps the end in view, unless the reader has scrolled up. */
function Tail({ text }: { text: string }): VNode {
  const view = useRef<HTMLPreElement>(null);
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current) view.current?.scrollTo(0, view.current.scrollHeight);
  }, [text]);
  // eslint-disable-next-line no-control-regex -- A terminal's colour codes start with the escape character.
  const plain = text.slice(-longestShown).replace(/\u001b\[[\d;]*[A-Za-z]/g, "");
  return (
    <pre class="log" ref={view} tabIndex={0} onScroll={({ currentTarget: { scrollTop, clientHeight, scrollHeight } }) => { following.current = scrollTop + clientHeight >= scrollHeight - 8; }}>
      {text.length > longestShown && <i class="muted">{"The start is left out. `millrace runs logs` prints it all.\n"}</i>}
      {plain || <i class="muted">Nothing was printed.</i>}
    </pre>
  );
}

export function Logs({ run, attempt }: { run: Run; attempt: number }): VNode {
  const logs = useLoad((signal) => get<{ attempts: { text: string }[] }>(`/runs/${run.id}/logs`, {}, signal), [run.id], hasEnded(run) ? "never" : followEvery);
  useLayoutEffect(logs.reload, [run.attempts]);
  const shown = attempt >= 1 && attempt <= run.attempts ? attempt : run.attempts;
  return (
    <section class="stack">
      <h2>Log</h2>
      {run.attempts > 1 && (
        <nav class="tabs" aria-label="Attempts">
          {Array.from({ length: run.attempts }, (_, i) => <a href={withQuery({ attempt: i + 1 })} aria-current={i + 1 === shown ? "page" : undefined}>Attempt {i + 1}</a>)}
        </nav>
      )}
      <Loaded from={logs}>{({ attempts }) => <Tail text={attempts[shown - 1]?.text ?? ""} />}</Loaded>
    </section>
  );
}
