import type { VNode } from "preact";

import { assetName } from "../format";
import { links } from "../router";
import type { Asset, ColumnRef } from "../types";
import { Empty } from "../ui/feedback";
import { Table } from "../ui/table";

const Unknown = (): VNode => <Empty title="Its columns are not known"><p>They are known for a lake table, and for one that a DuckDB script will make.</p></Empty>;

export function Schema({ asset }: { asset: Asset }): VNode {
  if (asset.columns.length === 0) return <Unknown />;
  return (
    <>
      {!asset.exists && <p class="notice">The table has not been made. These are the columns that it will have.</p>}
      <Table headings={["Column", "Type"]}>
        {asset.columns.map(({ name, type }) => <tr><td class="mono">{name}</td><td class="mono muted wide">{type}</td></tr>)}
      </Table>
    </>
  );
}

function Neighbours({ lineage, column }: { lineage: Record<string, ColumnRef[] | null>; column: string }): VNode {
  const columns = Object.entries(lineage).flatMap(([name, refs]) => (name.toLowerCase() === column.toLowerCase() ? (refs ?? []) : []));
  return (
    <td>
      {columns.map(({ asset, name }) => (
        <div><a class="mono plain" href={links.asset(asset, "lineage")} title={asset}><span class="muted">{assetName(asset)} ·</span> {name}</a></div>
      ))}
    </td>
  );
}

export function Lineage({ asset }: { asset: Asset }): VNode {
  const names = asset.columns.length > 0 ? asset.columns.map(({ name }) => name) : Object.keys({ ...asset.upstream, ...asset.downstream });
  if (names.length === 0) return <Unknown />;
  return (
    <Table headings={["Comes from", "Column", "Goes to"]}>
      {names.map((name) => (
        <tr>
          <Neighbours lineage={asset.upstream} column={name} />
          <td class="mono"><strong>{name}</strong></td>
          <Neighbours lineage={asset.downstream} column={name} />
        </tr>
      ))}
    </Table>
  );
}
