import type { VNode } from "preact";

import { get } from "../api";
import { firstLine, rowChanges, shortID, took } from "../format";
import { useMap } from "../graph/status";
import { useLoad } from "../load";
import { address, withQuery, go, links, pathOf, useTitle, type Place } from "../router";
import { runStatuses, type Run, type Runs } from "../types";
import { Choice, LinkButton, When } from "../ui/controls";
import { Empty, Loaded } from "../ui/feedback";
import { Status } from "../ui/status";
import { Table } from "../ui/table";

const pageSize = 50;
const everywhere = "*";

const RunRow = ({ run, prefix }: { run: Run; prefix: string }): VNode => (
  <tr key={run.id}>
    <td><a class="mono" href={links.run(run.id)}>{shortID(run.id)}</a></td>
    <td><Status state={run.status} /></td>
    <td><a class="plain" href={links.run(run.id)}>{run.script.startsWith(prefix) ? run.script.slice(prefix.length) : run.script}</a> <small>{run.partition}</small></td>
    <td><When time={run.queued_at} /></td>
    <td class="number">{took(run)}</td>
    <td>{rowChanges(run.rows)}</td>
    <td class="wide muted" title={run.failure?.message ?? run.note ?? run.reason}>{firstLine(run.failure?.message ?? run.note ?? run.reason)}</td>
  </tr>
);

export function RunsPage({ folder, query }: Place): VNode {
  useTitle("Runs");
  const [script, status, before] = [query.get("script") ?? "", query.get("status") ?? "", query.get("before") ?? ""];
  const filter = { script: script === everywhere ? "" : script || pathOf(folder), status, before, limit: pageSize + 1, brief: true };
  const page = useLoad((signal) => get<Runs>("/runs", filter, signal), [filter], "events");
  const scripts = new Set([...(useMap(folder).value?.scripts.filter((s) => !s.library).map((s) => s.path) ?? []), script]);
  const choose = (name: string) => (value: string) => {
    go(withQuery({ [name]: value, before: undefined }));
  };
  return (
    <div class="page">
      <header class="row wrap spread">
        <h1>Runs</h1>
        <div class="row wrap inline">
          <Choice label="Script" name="script" value={script} onChange={choose("script")}
            options={[["", `all of ${folder}`], [everywhere, "all of the workspace"], ...[...scripts].filter((path) => path && path !== everywhere).sort().map((path): [string, string] => [path, path])]} />
          <Choice label="Status" name="status" value={status} onChange={choose("status")} options={[["", "any"], ...runStatuses.map((name): [string, string] => [name, name])]} />
        </div>
      </header>
      <Loaded from={page}>
        {({ runs }) => runs.length === 0 ? (
          <Empty title={script || status || before ? "No run matches" : "Nothing has run yet"}>
            {script || status || before ? <LinkButton href={address("runs")}>Clear the filters</LinkButton> : <p>Start the pipeline from <a href={address("")}>its graph</a>.</p>}
          </Empty>
        ) : (
          <>
            <Table headings={["Run", "Status", "Script", "Queued", "#Took", "Rows", "Why"]}>
              {runs.slice(0, pageSize).map((run) => <RunRow key={run.id} run={run} prefix={`${pathOf(folder)}/`} />)}
            </Table>
            <nav class="row" aria-label="Pages">
              {before && <LinkButton href={withQuery({ before: undefined })}>Newest</LinkButton>}
              {runs.length > pageSize && <LinkButton href={withQuery({ before: runs[pageSize - 1]?.id })}>Older</LinkButton>}
            </nav>
          </>
        )}
      </Loaded>
    </div>
  );
}
