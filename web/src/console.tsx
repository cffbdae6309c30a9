import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import { post } from "./api";
import { duration, number } from "./format";
import { useAction } from "./load";
import { withQuery, go, useTitle, type Place } from "./router";
import type { Cells } from "./types";
import { Code } from "./ui/code";
import { Button } from "./ui/controls";
import { ErrorNotice, Waiting } from "./ui/feedback";
import { Rows } from "./ui/table";

const [mostShown, mostDownloaded] = [500, 100_000];
/** Proxies refuse much longer addresses. */
const longestInAddress = 2000;

function saveFile(name: string, text: string): void {
  const link = document.createElement("a");
  // Without the byte-order mark, Excel misreads accents.
  link.href = URL.createObjectURL(new Blob(["\uFEFF", text], { type: "text/csv" }));
  link.download = name;
  link.click();
  setTimeout(() => {
    URL.revokeObjectURL(link.href);
  }, 60_000);
}

/** A query that comes in a link waits for a click, because anyone may have written the link. */
export function ConsolePage({ query }: Place): VNode {
  useTitle("SQL");
  const [sql, setSQL] = useState(query.get("q") ?? "SHOW TABLES");
  const [result, setResult] = useState<{ cells: Cells; took: number }>();
  const action = useAction();
  const running = useRef(new AbortController());
  const stop = (): void => {
    running.current.abort();
    running.current = new AbortController();
  };
  useEffect(() => stop, []);

  const ask = async (format: string, limit: number): Promise<Cells | undefined> => {
    const { signal } = running.current;
    return post<Cells>("/query", { sql, format, limit }, signal).catch((error: unknown) => {
      if (signal.aborted) return undefined;
      throw error;
    });
  };
  const run = (): void => {
    if (action.busy) return;
    go(withQuery({ q: sql.length <= longestInAddress ? sql : undefined }), true);
    setResult(undefined);
    action.perform(async () => {
      const began = performance.now();
      const cells = await ask("cells", mostShown);
      setResult(cells && { cells, took: performance.now() - began });
    });
  };
  const download = async (): Promise<void> => {
    const file = await ask("csv", mostDownloaded);
    if (file?.more) throw new Error(`The result has more than ${number(mostDownloaded)} rows, so nothing was downloaded. Add a LIMIT, or use millrace query --csv.`);
    if (file) saveFile("query.csv", file.csv ?? "");
  };
  return (
    <div class="page console">
      <header class="row wrap spread">
        <h1>SQL</h1>
        <small>It reads the lakes and the storages, and can change nothing.</small>
      </header>
      <div class="box flush"><Code file="query.sql" text={sql} onChange={setSQL} shortcuts={{ "Mod-Enter": run }} /></div>
      <div class="row">
        {action.busy ? <Button icon="ban" onClick={stop}>Stop</Button> : <Button primary icon="play" hint="Ctrl-Enter" onClick={run}>Run query</Button>}
        <Button icon="download" disabled={action.busy} onClick={() => { action.perform(download); }}>Download CSV</Button>
        {result && <small>{duration(result.took)}</small>}
      </div>
      <ErrorNotice error={action.error} />
      {result ? <Rows cells={result.cells} /> : action.busy && <Waiting />}
    </div>
  );
}
