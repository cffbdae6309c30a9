import type { VNode } from "preact";

import { get } from "../api";
import { languageNames, lastPart, took } from "../format";
import { useLoad } from "../load";
import { address, withQuery, go, links } from "../router";
import type { Problem, Runs, Script } from "../types";
import { AssetLink, Button, Facts, LinkButton, When } from "../ui/controls";
import { Loaded, Problems } from "../ui/feedback";
import { Status } from "../ui/status";
import { Badges } from "./cards";
import type { NodeStatus } from "./status";

interface Props {
  script: Script;
  nodeStatus: NodeStatus;
  problems: Problem[];
  focused: boolean;
  onRun: () => void;
}

function RecentRuns({ script }: { script: string }): VNode {
  const recent = useLoad((signal) => get<Runs>("/runs", { script, limit: 6, brief: true }, signal), [script], "events");
  return (
    <section>
      <div class="row spread">
        <h3>Recent runs</h3>
        <a href={address("runs", { script })}>All runs</a>
      </div>
      <Loaded from={recent}>
        {({ runs }) => runs.length === 0 ? <p class="muted">It has not run yet.</p> : runs.map((run) => (
          <a class="recent" href={links.run(run.id)}>
            <Status state={run.status} />
            <small class="clipped">{run.partition ?? took(run)}</small>
            <small><When time={run.queued_at} /></small>
          </a>
        ))}
      </Loaded>
    </section>
  );
}

export function Panel({ script, nodeStatus: { state, why, run, fix, notes }, problems, focused, onRun }: Props): VNode {
  const lines = (items: VNode[]): VNode[] => items.map((item) => <div>{item}</div>);
  const [output] = script.writes;
  return (
    <aside class="panel stack" aria-label={script.path}>
      <header class="row spread">
        <h2 class="clipped">{lastPart(script.path)}</h2>
        <Button icon="close" label="Close" onClick={() => { go(withQuery({ node: undefined, focus: undefined })); }} />
      </header>
      {script.summary && <p>{script.summary}</p>}
      {state && (
        <div>
          <Status state={state} /> <span class="prose muted">{why}</span>
          {run && ["failed", "blocked"].includes(state) && <p><a href={links.run(run.id)}>See the run</a></p>}
        </div>
      )}
      <div class="row wrap">
        {!script.library && <Button primary icon="play" needs="run" onClick={onRun}>Run from here</Button>}
        {script.language !== "dbt" && <LinkButton icon="edit" href={links.file(script.file)}>Edit</LinkButton>}
        <LinkButton icon="focus" href={withQuery({ focus: focused ? undefined : 1 })}>{focused ? "Show all" : "Focus"}</LinkButton>
        {output && <LinkButton icon="plus" href={address("new", { after: output })}>Add downstream</LinkButton>}
        {script.starters.some(({ kind }) => kind === "data_upload") && <LinkButton icon="upload" href={address("uploads")}>Upload</LinkButton>}
        {script.partitioned && <LinkButton icon="table" href={address("partitions", { script: script.path })}>Partitions</LinkButton>}
      </div>
      {problems.length > 0 && <Problems problems={problems} />}
      <Facts facts={[
        ["Fix", fix && <code>{fix}</code>],
        ["Notes", lines(notes.map((note) => <>{note}</>))],
        ["File", <span class="mono">{script.file}</span>],
        ["Language", languageNames[script.language]],
        ["Settings", script.badges.length > 0 && <Badges badges={script.badges} />],
        ["Started by", lines(script.starters.map(({ kind, detail }) => <>{kind} <span class="mono">{detail}</span></>))],
        ["Follows", lines(script.inputs.filter((input) => input.triggers).map(({ asset }) => <AssetLink uri={asset} />))],
        ["Reads", lines(script.inputs.filter((input) => !input.triggers).map(({ asset }) => <AssetLink uri={asset} />))],
        ["Writes", lines(script.writes.map((uri) => <AssetLink uri={uri} />))],
      ]} />
      {!script.library && <RecentRuns script={script.path} />}
    </aside>
  );
}
