import type { VNode } from "preact";

import { assetName, counted, isTable, languageNames, lastPart } from "../format";
import { address, folderOf, links } from "../router";
import type { Problem, Script, ScriptTrigger } from "../types";
import { AssetLink } from "../ui/controls";
import { Icon } from "../ui/icon";
import { Status, lookOf } from "../ui/status";
import { badgeRows, mostOutputs } from "./layout";
import type { NodeStatus } from "./status";

export const Badges = ({ badges }: { badges: Script["badges"] }): VNode => (
  <div class="badges">{badges.map(({ kind, text }) => <span class={`badge badge-${kind}`} title={`${kind}: ${text}`}>{text}</span>)}</div>
);

function ProblemCount({ problems }: { problems: Problem[] }): VNode {
  const errors = problems.filter((problem) => problem.severity === "error").length;
  return (
    <span title={problems.map(({ line, message }) => `line ${line}: ${message}`).join("\n")}>
      {errors > 0 ? <Status state="error" label={counted(errors, "error")} /> : <Status state="warning" label={counted(problems.length, "warning")} />}
    </span>
  );
}

interface CardProps {
  script: Script;
  href: string;
  nodeStatus: NodeStatus;
  problems: Problem[];
}

export function ScriptCard({ script, href, nodeStatus: { state, why }, problems }: CardProps): VNode {
  const outputs = script.writes.length > mostOutputs ? script.writes.slice(0, mostOutputs - 1) : script.writes;
  return (
    <div class={`card ${lookOf(state).tone}`} data-state={state}>
      <a class="card-head" href={href}>
        <span class="row spread">
          <strong class="clipped" title={script.summary ?? script.path}>{lastPart(script.path)}</strong>
          {problems.length > 0 ? <ProblemCount problems={problems} /> : <small>{languageNames[script.language]}</small>}
        </span>
        <span class="row" title={why}>
          {state && <Status state={state} />}
          <small class="clipped">{why}</small>
        </span>
      </a>
      {badgeRows(script.badges).map((row) => <Badges badges={row} />)}
      {outputs.map((uri) => <div class="output"><AssetLink uri={uri} /></div>)}
      {outputs.length < script.writes.length && <div class="output"><a href={href}>and {script.writes.length - outputs.length} more</a></div>}
    </div>
  );
}

export const AssetPill = ({ uri, maker }: { uri: string; maker?: string }): VNode => (
  <a class="pill" href={links.asset(uri)} title={uri}>
    <Icon name={isTable(uri) ? "table" : "file"} />
    <span>
      <strong class="clipped">{lastPart(uri) || assetName(uri)}</strong>
      <small class="clipped">{maker ? `from ${folderOf(maker)}` : "a source"}</small>
    </span>
  </a>
);

export function TriggerPill({ starter: { kind, path, detail, disabled }, script }: { starter: ScriptTrigger; script: string }): VNode {
  const uploads = kind === "data_upload";
  const href = uploads ? address("uploads") : path && kind !== "schedule" ? address("operations") : links.node(script);
  const note = disabled ? (path ? "disabled" : "has no file") : (detail ?? (path && lastPart(path)));
  return (
    <a class="pill trigger" href={href} title={path}>
      <Icon name={uploads ? "upload" : kind === "schedule" ? "clock" : "bolt"} />
      <span>
        <strong class="clipped">{uploads ? "upload" : kind}</strong>
        {note && <small class="clipped">{note}</small>}
      </span>
    </a>
  );
}
