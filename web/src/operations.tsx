import type { VNode } from "preact";

import { get, post } from "./api";
import { bytes, counted, duration, number } from "./format";
import { useAction, useLoad } from "./load";
import { links, useTitle } from "./router";
import type { Fleet, Trigger } from "./types";
import { Button } from "./ui/controls";
import { FixButton, Loaded, ErrorNotice } from "./ui/feedback";
import { Status } from "./ui/status";
import { Table } from "./ui/table";

/** Lag and heartbeats change with no event. */
const lookEvery = 2000;

const lagOf = ({ lag, lag_bytes: size }: Trigger): string => (lag !== null ? counted(lag, "record") : size !== null ? bytes(size) : "");

function Triggers({ triggers }: { triggers: Trigger[] }): VNode {
  const action = useAction();
  if (triggers.length === 0) return <p class="box muted">No script has a trigger file, such as one for Kafka, SQS or Postgres.</p>;
  return (
    <>
      <ErrorNotice error={action.error} />
      <Table headings={["Trigger", "Kind", "State", "#Lag", "#Waiting", "#Retained", "Notes", ""]}>
        {triggers.map((trigger) => {
          const { path, kind, script, state, reason, waiting, retained_bytes: retained, held_by: holder } = trigger;
          const paused = state === "paused" || state === "pausing";
          const notes = new Set([reason, trigger.last_error && !reason.includes(trigger.last_error) && `Last error: ${trigger.last_error}`, ...(trigger.warnings ?? [])]);
          return (
            <tr key={state === "removed" ? reason : path}>
              <td>{state === "removed" ? path : <a class="plain" href={links.node(script)} title={trigger.position}>{path}</a>}</td>
              <td>{kind}</td>
              <td>{state === "running" ? <Status state="listening" label="running" /> : <Status state={state} />}</td>
              <td class="number">{lagOf(trigger)}</td>
              <td class="number">{number(waiting)}</td>
              <td class="number">{retained !== null && bytes(retained)}</td>
              <td class="notes">{[...notes].filter(Boolean).map((note) => <p class="prose muted">{note}</p>)}{holder && <a href={links.run(holder)}>See the run that blocks it</a>}</td>
              <td>
                {trigger.actions?.map((fix) => <FixButton key={fix.kind} action={fix} />)}
                {state !== "disabled" && state !== "removed" && (
                  <Button icon={paused ? "play" : "pause"} needs="run" disabled={action.busy}
                    onClick={() => { action.perform(() => post("/triggers/steer", { trigger: path, action: paused ? "resume" : "pause" })); }}>
                    {paused ? "Resume" : "Pause"}
                  </Button>
                )}
              </td>
            </tr>
          );
        })}
      </Table>
    </>
  );
}

const Queues = ({ tags }: Fleet): VNode => (
  <Table headings={["Tag", "Served by", "#Slots", "#Queued", "#Running", "#Retrying", "#Longest wait"]}>
    {tags?.map(({ tag, workers, slots, queued, running, retrying, oldest_queued: oldest }) => (
      <tr key={tag}>
        <td>{tag}</td>
        <td class="wide">{workers === 0 && queued > 0 ? <Status state="unserved" label="no worker" /> : counted(workers, "worker")}</td>
        {[slots, queued, running, retrying].map((count) => <td class="number">{number(count)}</td>)}
        <td class="number">{oldest && duration(Date.now() - Date.parse(oldest))}</td>
      </tr>
    ))}
  </Table>
);

const Workers = ({ workers }: Fleet): VNode =>
  !workers?.length ? <p class="box muted">No worker is connected.</p> : (
    <Table headings={["Worker", "State", "Tags", "#Busy slots"]}>
      {workers.map(({ name, state, reason, tags, running, slots }) => (
        <tr key={name}>
          <td>{name}</td>
          <td><Status state={state} /> <span class="prose muted">{reason}</span></td>
          <td class="wide">{tags?.length ? tags.join(", ") : "all"}</td>
          <td class="number">{running} of {slots}</td>
        </tr>
      ))}
    </Table>
  );

export function OperationsPage(): VNode {
  useTitle("Operations");
  const triggers = useLoad((signal) => get<{ triggers: Trigger[] }>("/triggers", {}, signal), [], lookEvery);
  const fleet = useLoad((signal) => get<Fleet>("/workers", {}, signal), [], lookEvery);
  return (
    <div class="page">
      <h1>Operations</h1>
      <h2>Triggers</h2>
      <Loaded from={triggers}>{(value) => <Triggers {...value} />}</Loaded>
      <Loaded from={fleet}>
        {(value) => (
          <>
            <h2>Queues</h2>
            <Queues {...value} />
            <h2>Workers</h2>
            <Workers {...value} />
          </>
        )}
      </Loaded>
    </div>
  );
}
