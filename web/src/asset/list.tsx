import type { VNode } from "preact";

import { lastPart } from "../format";
import { useMap, useStatuses } from "../graph/status";
import { address, links, useTitle, type Place } from "../router";
import type { AssetStatus } from "../types";
import { AssetLink, When } from "../ui/controls";
import { Empty, Loaded } from "../ui/feedback";
import { Status } from "../ui/status";
import { Table } from "../ui/table";

function partitionsOf({ partitions }: AssetStatus): string {
  if (!partitions) return "";
  const faults = (["missing", "failed", "stale"] as const).filter((fault) => partitions[fault].length > 0);
  return [`${partitions.made} made`, ...faults.map((fault) => `${partitions[fault].length} ${fault}`)].join(", ");
}

function Assets({ statuses }: { statuses: AssetStatus[] }): VNode {
  const rows = statuses.flatMap((status) => {
    const why = [...status.reasons, ...status.waiting_on.map((what) => `waits for ${what}`), ...status.notes].join("; ");
    return status.asset === null ? [] : (
      <tr>
        <td><AssetLink uri={status.asset} /></td>
        <td><Status state={status.state} /></td>
        <td><a class="plain" href={links.node(status.script)}>{lastPart(status.script)}</a></td>
        <td><When time={status.last_change} /></td>
        <td><a class="plain" href={address("partitions", { script: status.script })}>{partitionsOf(status)}</a></td>
        <td class="wide muted" title={why}>{why}{status.fix && <div class="prose">Run <code>{status.fix}</code></div>}</td>
      </tr>
    );
  });
  if (rows.length === 0) return <Empty title="This folder makes no assets"><p>A <code>materialize</code> line gives a script a table.</p></Empty>;
  return <Table headings={["Asset", "State", "Made by", "Changed", "Partitions", "Why"]}>{rows}</Table>;
}

export function AssetsPage({ folder }: Place): VNode {
  useTitle("Assets");
  const map = useMap(folder);
  const nodeStatuses = useStatuses(map.value);
  return (
    <div class="page">
      <h1>Assets</h1>
      <Loaded from={map}>{() => <Loaded from={nodeStatuses}>{({ statuses }) => <Assets statuses={[...statuses.values()].flat()} />}</Loaded>}</Loaded>
    </div>
  );
}
