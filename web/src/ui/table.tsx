import type { ComponentChildren, VNode } from "preact";

import { counted } from "../format";
import type { Cells } from "../types";

/** A browser lays out a very long cell slowly. */
const longestCell = 2000;

/** A heading that starts with # is that of a column of numbers. */
export const Table = ({ headings, children }: { headings: string[]; children: ComponentChildren }): VNode => (
  <div class="sheet" tabIndex={0}>
    <table>
      <thead>
        <tr>{headings.map((heading) => <th class={heading.startsWith("#") ? "number" : undefined}>{heading.replace(/^#/, "")}</th>)}</tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  </div>
);

function Cell({ text, numeric }: { text: string | null; numeric?: boolean }): VNode {
  const shown = text !== null && text.length > longestCell ? `${text.slice(0, longestCell)}…` : text;
  return <td class={numeric ? "number" : undefined} title={shown && shown.length > 40 ? shown : undefined}>{shown ?? <i class="muted">NULL</i>}</td>;
}

export function Rows({ cells, count = true }: { cells: Cells; count?: boolean }): VNode {
  return (
    <>
      <div class="sheet data" tabIndex={0}>
        <table>
          <thead>
            <tr>{cells.columns?.map((name, i) => <th class={cells.numeric?.[i] ? "number" : undefined}>{name}</th>)}</tr>
          </thead>
          <tbody>{cells.rows.map((row) => <tr>{row.map((text, i) => <Cell text={text} numeric={cells.numeric?.[i]} />)}</tr>)}</tbody>
        </table>
      </div>
      {count && <p class="muted">{cells.more ? `The first ${counted(cells.rows.length, "row")}.` : `${counted(cells.rows.length, "row")}.`}</p>}
    </>
  );
}

/** Turns rows that came as JSON objects into cells. */
export function cellsOf(rows: unknown[]): Cells {
  const objects = rows.map((row) => new Map(Object.entries<unknown>(typeof row === "object" && row !== null ? { ...row } : { row })));
  const columns = [...new Set(objects.flatMap((row) => [...row.keys()]))];
  const textOf = (value: unknown): string | null => (value === null || value === undefined ? null : typeof value === "string" ? value : JSON.stringify(value));
  return {
    columns,
    rows: objects.map((row) => columns.map((name) => textOf(row.get(name)))),
    numeric: columns.map((name) => objects.some((row) => typeof row.get(name) === "number")),
  };
}
