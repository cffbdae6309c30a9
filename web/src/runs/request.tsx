// Follows the runs that one click started.

import type { VNode } from "preact";
import { useRef } from "preact/hooks";

import { get, post } from "../api";
import { lastPart } from "../format";
import { useAction, useLoad, type Loading } from "../load";
import { links } from "../router";
import { runStatuses, type Accepted, type Changes, type Run } from "../types";
import { Button } from "../ui/controls";
import { ErrorNotice } from "../ui/feedback";
import { Status } from "../ui/status";
import { FailureNotice } from "./outcome";

interface Progress {
  runs: Run[];
  open: boolean;
}

const mostFailuresShown = 3;

/** Asks only for what has changed, because a backfill has thousands of runs. */
function useProgress(request: string): Loading<Progress> {
  const known = useRef({ runs: new Map<string, Run>(), after: 0, open: true }).current;
  return useLoad(async (signal) => {
    if (known.open) {
      const { runs, position, open } = await get<Changes>("/changes", { request, after: known.after }, signal);
      for (const run of runs) known.runs.set(run.id, run);
      [known.after, known.open] = [position, open];
    }
    return { runs: [...known.runs.values()], open: known.open };
  }, [request], "events");
}

function Summary({ accepted, progress }: { accepted: Accepted; progress: Loading<Progress> }): VNode {
  const { runs = [], open = true } = progress.value ?? {};
  const cancelling = useAction();
  const by = Map.groupBy(runs, (run) => run.status);
  const cascade = runs.find((run) => run.cascade)?.cascade;
  return (
    <div class="row wrap request" role="status">
      <strong>{open ? "Running" : by.has("failed") ? "Ended with failures" : by.has("cancelled") ? "Cancelled" : "Finished"}</strong>
      {runStatuses.filter((status) => by.has(status)).map((status) => <Status state={status} label={`${by.get(status)?.length ?? 0} ${status}`} />)}
      {accepted.notice && <small>{accepted.notice}</small>}
      {accepted.left_out.length > 0 && <small>Left out, as they need an event or a file: {accepted.left_out.map(lastPart).join(", ")}</small>}
      {cascade !== undefined && <a href={links.cascade(cascade)}>Timeline</a>}
      {open && <Button needs="run" disabled={cancelling.busy} onClick={() => { cancelling.perform(() => post(`/requests/${accepted.request}/cancel`)); }}>Cancel</Button>}
      <ErrorNotice error={cancelling.error ?? progress.error} />
    </div>
  );
}

/** One line, for above the graph. */
export const RequestBar = ({ accepted, onClose }: { accepted: Accepted; onClose: () => void }): VNode => (
  <div class="toolbar spread">
    <Summary accepted={accepted} progress={useProgress(accepted.request)} />
    <Button icon="close" label="Dismiss" onClick={onClose} />
  </div>
);

/** The same line, and then what went wrong. */
export function RequestOutcome({ accepted }: { accepted: Accepted }): VNode {
  const progress = useProgress(accepted.request);
  const runs = progress.value?.runs ?? [];
  return (
    <div class="stack">
      <Summary accepted={accepted} progress={progress} />
      {runs.filter((run) => run.status === "failed").slice(0, mostFailuresShown).map((run) => <FailureNotice run={run} linked />)}
      {runs[0]?.status === "succeeded" && runs[0].note && <p class="muted">{lastPart(runs[0].script)}: {runs[0].note}</p>}
    </div>
  );
}
