import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { get, post } from "../api";
import { counted, hasEnded, instant, rowChanges, shortID, took } from "../format";
import { useAction, useClock, useLoad } from "../load";
import { links, useTitle, type Place } from "../router";
import type { Accepted, Run } from "../types";
import { AssetLink, Button, Facts, LinkButton } from "../ui/controls";
import { Loaded, ErrorNotice } from "../ui/feedback";
import { Status } from "../ui/status";
import { Logs } from "./logs";
import { FailureNotice, TestOutcomes, testsOf } from "./outcome";
import { RequestBar } from "./request";

const Value = ({ title, value }: { title: string; value: unknown }): VNode => (
  <section class="stack">
    <h2>{title}</h2>
    <pre class="log" tabIndex={0}>{JSON.stringify(value, null, 2)}</pre>
  </section>
);

function inputOf({ version }: Run): VNode | string | undefined {
  if (version?.batch) return [`${counted(version.batch.records, "record")} of ${version.batch.trigger}`, version.batch.range].filter(Boolean).join(": ");
  return version?.asset ? <AssetLink uri={version.asset} /> : undefined;
}

function Detail({ run, attempt }: { run: Run; attempt: number }): VNode {
  useTitle(`${run.status} · ${run.script}`);
  useClock(hasEnded(run) ? 60_000 : 500);
  const action = useAction();
  const [retried, setRetried] = useState<Accepted>();
  const control = (verb: string) => () => {
    action.perform(async () => {
      const answer = await post<Accepted>(`/runs/${run.id}/${verb}`);
      if (verb === "retry") setRetried(answer);
    });
  };
  const tests = testsOf(run).filter((test) => !run.failure || test.violating === 0);
  return (
    <div class="page">
      <header class="row wrap spread">
        <div class="row wrap">
          <h1><a class="plain" href={links.node(run.script)}>{run.script}</a></h1>
          <Status state={run.status} />
        </div>
        <div class="row wrap">
          {run.cascade !== undefined && <LinkButton icon="timeline" href={links.cascade(run.cascade)}>Timeline</LinkButton>}
          {!hasEnded(run) && <Button icon="ban" needs="run" disabled={action.busy} onClick={control("cancel")}>Cancel</Button>}
          {(run.holds === true || run.unloaded) && !run.no_skip && hasEnded(run) && <Button icon="skip" needs="run" hint="Set its input aside, so that the table goes on without it" disabled={action.busy} onClick={control("skip")}>Skip</Button>}
          {(run.status === "failed" || run.status === "cancelled") && <Button primary icon="retry" needs="run" disabled={action.busy} onClick={control("retry")}>Retry</Button>}
        </div>
      </header>
      <ErrorNotice error={action.error} />
      {retried && <div class="box flush"><RequestBar key={retried.request} accepted={retried} onClose={() => { setRetried(undefined); }} /></div>}
      <FailureNotice run={run} />
      {run.note && <p class="notice prose">Note: {run.note}</p>}
      <div class="box columns">
        <Facts facts={[
          ["Run", <span class="mono">{run.id}</span>],
          ["Reason", run.reason],
          ["Partition", run.partition],
          ["Input", inputOf(run)],
          ["Started by", run.parent && <a class="mono" href={links.run(run.parent)}>{shortID(run.parent)}</a>],
          ["Produced", run.produced?.map((uri) => <div><AssetLink uri={uri} /></div>)],
          ["Rows", rowChanges(run.rows)],
        ]} />
        <Facts facts={[
          ["Queued", instant(run.queued_at)],
          ["Took", took(run)],
          ["Attempts", run.attempts],
          ["Worker", run.worker],
          ["Tag", run.tag],
          ["Deployment", <span class="mono">{run.deployment.slice(0, 12)}</span>],
        ]} />
      </div>
      {tests.length > 0 && <section class="stack"><h2>Tests</h2><div class="box"><TestOutcomes tests={tests} /></div></section>}
      {run.attempts > 0 && <Logs run={run} attempt={attempt} />}
      {run.args && <Value title="Arguments" value={run.args} />}
      {run.result !== undefined && <Value title="Result" value={run.result} />}
    </div>
  );
}

export function RunPage({ item, query }: Place): VNode {
  const run = useLoad((signal) => get<Run>(`/runs/${encodeURIComponent(item)}`, {}, signal), [item], "events");
  return <Loaded from={run}>{(value) => <Detail run={value} attempt={Number(query.get("attempt"))} />}</Loaded>;
}
