import type { VNode } from "preact";

import { get, post } from "../api";
import { instant, number, rowChanges, shortID } from "../format";
import { useLoad } from "../load";
import { address, links } from "../router";
import type { Cells, Snapshot } from "../types";
import { Chart } from "../ui/chart";
import { Empty, Loaded, ErrorNotice } from "../ui/feedback";
import { Table } from "../ui/table";

const mostSnapshots = 40;

const asOf = (table: string, snapshot: number): string => `FROM ${table} AT (VERSION => ${snapshot})`;

async function countRows(table: string, ids: number[], signal: AbortSignal): Promise<Map<number, number>> {
  const sql = ids.map((id) => `SELECT ${id} AS snapshot, count(*) AS size ${asOf(table, id)}`).join(" UNION ALL ");
  const { rows } = await post<Cells>("/query", { sql, format: "cells" }, signal);
  return new Map(rows.map(([id, count]) => [Number(id), Number(count)]));
}

function History({ table, snapshots }: { table: string; snapshots: Snapshot[] }): VNode {
  const readable = snapshots.filter(({ changes }) => changes.includes("created") || !changes.includes("dropped")).reverse();
  const ids = readable.map((snapshot) => snapshot.snapshot_id);
  const { value: counts, error } = useLoad((signal) => countRows(table, ids, signal), [table, ids]);
  return (
    <>
      <ErrorNotice error={error} />
      {ids.length > 1 && <Chart series={{ name: "rows", shape: "steps", times: readable.map(({ time }) => Date.parse(time) / 1000), values: ids.map((id) => counts?.get(id) ?? null) }} />}
      <Table headings={["Snapshot", "Time", "#Rows", "Change", "Partition", "Run"]}>
        {snapshots.map(({ snapshot_id: id, time, rows, changes, partition, run }) => (
          <tr>
            <td><a href={address("sql", { q: asOf(table, id) })} title="Query the table as it was">{id}</a></td>
            <td>{instant(time)}</td>
            <td class="number">{counts?.has(id) && number(counts.get(id) ?? 0)}</td>
            <td class="wide">{(rows && rowChanges(rows)) ?? changes.join(", ")}</td>
            <td>{partition}</td>
            <td>{run && <a class="mono" href={links.run(run)}>{shortID(run)}</a>}</td>
          </tr>
        ))}
      </Table>
      {snapshots.length === mostSnapshots && <p class="muted">The last {mostSnapshots}. <code>millrace ducklake snapshots</code> lists them all.</p>}
    </>
  );
}

export function Snapshots({ uri, table }: { uri: string; table: string }): VNode {
  const snapshots = useLoad((signal) => get<Snapshot[]>("/lakes/snapshots", { table: uri, limit: mostSnapshots }, signal), [uri], "events");
  return <Loaded from={snapshots}>{(list) => (list.length > 0 ? <History table={table} snapshots={list} /> : <Empty title="Its snapshots have expired" />)}</Loaded>;
}
