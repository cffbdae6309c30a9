import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { encodePath, get, parseExactly, put } from "../api";
import { useAction, useLoad } from "../load";
import { Button, Form } from "../ui/controls";
import { Loaded, ErrorNotice } from "../ui/feedback";

export function Cursor({ script }: { script: string }): VNode {
  const route = `/state/${encodePath(script)}`;
  const stored = useLoad(async (signal) => JSON.stringify(await get(route, {}, signal), null, 2), [script], "events");
  const [typed, setTyped] = useState<string>();
  const action = useAction();
  const store = (text: string): void => {
    action.perform(async () => {
      let value: unknown;
      try {
        value = parseExactly(text);
      } catch {
        throw new Error('A cursor is JSON, such as 42, "2026-01-31" or {"id": 42}.');
      }
      await put(route, value);
      setTyped(undefined);
      stored.reload();
    });
  };
  return (
    <Loaded from={stored}>
      {(text) => (
        <Form onSubmit={() => { store(typed ?? text); }}>
          <label class="field">
            <span>{text === "null" ? "It has no cursor. A script stores one with set_state." : "The next run starts from this cursor."}</span>
            <textarea class="mono" name="cursor" rows={5} spellcheck={false} value={typed ?? text} onInput={(event) => { setTyped(event.currentTarget.value); }} />
          </label>
          <ErrorNotice error={action.error} />
          <div class="row">
            <Button needs="run" disabled={action.busy || typed === undefined}>Set the cursor</Button>
            <Button needs="run" disabled={action.busy || text === "null"} onClick={() => { if (confirm("Clear the cursor? The script's next run starts from the beginning.")) store("null"); }}>Clear</Button>
          </div>
        </Form>
      )}
    </Loaded>
  );
}
