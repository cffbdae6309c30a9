import type { VNode } from "preact";

import { get } from "../api";
import { counted, duration, hasEnded, instant, lastPart, took } from "../format";
import { useClock, useLoad } from "../load";
import { links, useTitle, type Place } from "../router";
import type { Run, Runs } from "../types";
import { Empty, Loaded } from "../ui/feedback";
import { Status, lookOf } from "../ui/status";

const mostRuns = 1000;
const ticks = [0, 0.25, 0.5, 0.75, 1];

function Timeline({ runs }: { runs: Run[] }): VNode {
  const now = useClock(runs.every(hasEnded) ? 60_000 : 250);
  const spans = runs.map((run) => {
    const queued = Date.parse(run.queued_at);
    const ended = hasEnded(run) ? Date.parse(run.finished_at ?? run.queued_at) : Math.max(now, queued);
    return { run, queued, started: run.started_at ? Date.parse(run.started_at) : ended, ended };
  }).sort((a, b) => a.queued - b.queued || a.started - b.started);
  const first = spans[0]?.queued ?? 0;
  const length = Math.max(1, ...spans.map(({ ended }) => ended - first));
  const between = (from: number, to: number): Record<string, string> => ({ left: `${(100 * (from - first)) / length}%`, width: `${(100 * (to - from)) / length}%` });
  return (
    <>
      <p class="muted">
        {runs.length === mostRuns && "The last "}{counted(runs.length, "run")} in {duration(length)}, from {instant(new Date(first).toISOString())}. A thin line is time in the queue.
      </p>
      <div class="box timeline">
        <div class="axis">{ticks.map((share) => <small>{duration(share * length)}</small>)}</div>
        {spans.map(({ run, queued, started, ended }) => (
          <a key={run.id} class="span plain" href={links.run(run.id)} title={run.note ?? run.reason}>
            <span class="clipped">{lastPart(run.script)} <small>{run.partition}</small></span>
            <Status state={run.status} />
            <span class={`track ${lookOf(run.status).tone}`}>
              <span class="queue" style={between(queued, started)} />
              <span style={between(started, ended)} />
            </span>
            <small class="number">{took(run)}</small>
          </a>
        ))}
      </div>
    </>
  );
}

export function CascadePage({ item }: Place): VNode {
  useTitle("Timeline");
  const cascade = useLoad(async (signal) => (Number(item) > 0 ? get<Runs>("/runs", { cascade: item, limit: mostRuns, brief: true }, signal) : { runs: [] }), [item], "events");
  return (
    <div class="page">
      <h1>Timeline of a cascade</h1>
      <Loaded from={cascade}>{({ runs }) => (runs.length > 0 ? <Timeline runs={runs} /> : <Empty title="No run of this cascade is kept" />)}</Loaded>
    </div>
  );
}
