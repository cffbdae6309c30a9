import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { get, post } from "../api";
import { useAction, useLoad } from "../load";
import { withQuery, links, useTitle, type Place } from "../router";
import { RequestOutcome } from "../runs/request";
import type { Accepted, Grid, Partition } from "../types";
import { Button, Field, Form, LinkButton, Tick } from "../ui/controls";
import { Empty, Loaded, ErrorNotice } from "../ui/feedback";
import { Status, lookOf } from "../ui/status";

interface Range {
  start: string;
  end: string;
}

const marks: Record<Partition["state"], string> = { made: "✓", stale: "!", failed: "✕", running: "…", missing: "" };

function moveFocus(event: KeyboardEvent): void {
  const cell = event.target as HTMLElement;
  const cells = [...(cell.closest(".partitions")?.querySelectorAll<HTMLElement>("button") ?? [])];
  const width = cell.parentElement?.children.length ?? 1;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -width, ArrowDown: width }[event.key];
  if (step === undefined) return;
  event.preventDefault();
  cells[cells.indexOf(cell) + step]?.focus();
}

/** The first click chooses one partition, and the second makes it a range. */
function Calendar({ grid: { cells, grain }, range, onChange }: { grid: Grid; range: Range; onChange: (range: Range) => void }): VNode {
  const [anchor, setAnchor] = useState<string>();
  const place = new Map(cells.map(({ key }, i) => [key, i]));
  const at = (key: string): number => place.get(key) ?? NaN;
  const choose = (key: string): void => {
    const other = anchor ?? key;
    onChange(at(other) < at(key) ? { start: other, end: key } : { start: key, end: other });
    setAnchor(anchor === undefined && grain !== "dynamic" ? key : undefined);
  };
  const entry = place.has(range.start) ? range.start : cells.at(-1)?.key;
  return (
    <div class="box partitions" onKeyDown={moveFocus}>
      {[...Map.groupBy(cells, (cell) => cell.group)].map(([group, row]) => (
        <>
          <small>{group}</small>
          <div>
            {row.map(({ key, state }) => (
              <button key={key} type="button" class={`cell ${lookOf(state).tone}`} data-key={key} title={`${key}: ${state}`} aria-label={`${key}: ${state}`} tabIndex={key === entry ? 0 : -1}
                aria-pressed={at(key) >= at(range.start) && at(key) <= at(range.end)} onClick={() => { choose(key); }}>
                <span>{grain === "dynamic" ? key : /\d*$/.exec(key)?.[0].slice(-2)}</span>
                {marks[state]}
              </button>
            ))}
          </div>
        </>
      ))}
    </div>
  );
}

function Backfill({ script, range, onChange }: { script: string; range: Range; onChange: (range: Range) => void }): VNode {
  const [parallel, setParallel] = useState("4");
  const [force, setForce] = useState(false);
  const [accepted, setAccepted] = useState<Accepted>();
  const action = useAction();
  const start = async (): Promise<void> => {
    setAccepted(await post("/pipelines/backfill", { script, ...range, parallel: Math.trunc(Number(parallel)), force }));
  };
  return (
    <div class="box stack">
      <Form layout="row wrap bottom" onSubmit={() => { action.perform(start); }}>
        <Field label="From" name="start" required hint="click a cell" value={range.start} onChange={(key) => { onChange({ ...range, start: key }); }} />
        <Field label="To" name="end" required hint="and then another" value={range.end} onChange={(key) => { onChange({ ...range, end: key }); }} />
        <Field label="At once" name="parallel" required value={parallel} onChange={setParallel} />
        <Tick label="Also those that are made" checked={force} onChange={setForce} />
        <Button primary icon="play" needs="run" disabled={action.busy}>Backfill</Button>
      </Form>
      <ErrorNotice error={action.error} />
      {accepted && <RequestOutcome key={accepted.request} accepted={accepted} />}
    </div>
  );
}

export function Partitions({ script, query }: { script: string; query: URLSearchParams }): VNode {
  const end = query.get("end") ?? undefined;
  const [range, setRange] = useState<Range>({ start: "", end: "" });
  return (
    <Loaded from={useLoad((signal) => get<Grid>("/pipelines/partitions", { script, end }, signal), [script, end], "events")}>
      {(grid) => {
        const single = range.start === range.end ? grid.cells.find(({ key }) => key === range.start) : undefined;
        return (
          <>
            <div class="row wrap spread">
              <div class="row wrap">{[...Map.groupBy(grid.cells, (cell) => cell.state)].map(([state, cells]) => <Status state={state} label={`${cells.length} ${state}`} />)}</div>
              <div class="row">
                {grid.earlier && <LinkButton href={withQuery({ end: grid.earlier })}>Earlier</LinkButton>}
                {end && <LinkButton href={withQuery({ end: undefined })}>Latest</LinkButton>}
              </div>
            </div>
            {grid.cells.length > 0 ? <Calendar grid={grid} range={range} onChange={setRange} /> : <Empty title="It has no partitions yet" />}
            {single && <p>{single.key} <Status state={single.state} /> {single.state === "stale" && single.reason} {single.run && <a href={links.run(single.run)}>See its run</a>}</p>}
            {grid.grain !== "dynamic" && <Backfill script={script} range={range} onChange={setRange} />}
          </>
        );
      }}
    </Loaded>
  );
}

/** A script has partitions even if it makes no asset. */
export function PartitionsPage({ query }: Place): VNode {
  const script = query.get("script") ?? "";
  useTitle("Partitions");
  return (
    <div class="page">
      <h1>Partitions of <a href={links.node(script)}>{script}</a></h1>
      <Partitions script={script} query={query} />
    </div>
  );
}
