import type { VNode } from "preact";

import { post } from "../api";
import { useLoad } from "../load";
import { withQuery, go } from "../router";
import type { Asset, Cells, Metric } from "../types";
import { Bars, Chart } from "../ui/chart";
import { Choice } from "../ui/controls";
import { Empty, Loaded } from "../ui/feedback";
import { Rows } from "../ui/table";

const [mostGroups, mostBars] = [2000, 30];
const total = "*";

function Plot({ measure, cells }: { measure: string; cells: Cells }): VNode | null {
  const points = cells.rows.map(([label, text]) => ({ label: label ?? "NULL", text: text ?? null, time: /^\d{4}-\d\d-\d\d/.test(label ?? "") ? Date.parse(label ?? "") : NaN }));
  const dated = points.filter(({ time }) => !Number.isNaN(time)).sort((a, b) => a.time - b.time);
  if (dated.length > 7 && dated.length >= points.length - 1) {
    return <Chart series={{ name: measure, shape: "dates", times: dated.map(({ time }) => time / 1000), values: dated.map(({ text }) => (text === null ? null : Number(text))) }} />;
  }
  const bars = dated.length === points.length ? dated : points.sort((a, b) => Number(b.text) - Number(a.text));
  return bars.length > 0 ? <Bars bars={bars.slice(0, mostBars)} /> : null;
}

function Measured({ table, measure, by }: { table: string; measure: string; by?: string }): VNode {
  const request = { table, measures: [measure], by: by ? [by] : [], limit: mostGroups, format: "cells" };
  return (
    <Loaded from={useLoad((signal) => post<Cells>("/metrics/query", request, signal), [request])}>
      {(cells) => <>{by && cells.numeric?.[1] && <Plot measure={measure} cells={cells} />}<Rows cells={cells} /></>}
    </Loaded>
  );
}

export function Measures({ asset, query }: { asset: Asset; query: URLSearchParams }): VNode {
  const [measures, dimensions] = [asset.measures ?? [], asset.dimensions ?? []];
  const named = (metrics: Metric[], name: string | null): Metric | undefined => metrics.find((metric) => metric.name === name) ?? metrics[0];
  const [measure, by] = [named(measures, query.get("measure")), query.get("by") === total ? undefined : named(dimensions, query.get("by"))];
  if (!measure) return <Empty title="It has no measures"><p>Declare them in its script, with lines such as <code>measure revenue = sum(amount)</code> and <code>dimension day = day</code>.</p></Empty>;
  const optionsOf = (metrics: Metric[]): [string, string][] => metrics.map(({ name }) => [name, name]);
  return (
    <>
      <div class="row wrap inline">
        <Choice label="Measure" name="measure" value={measure.name} options={optionsOf(measures)} onChange={(name) => { go(withQuery({ measure: name })); }} />
        <Choice label="By" name="by" value={by?.name ?? total} options={[...optionsOf(dimensions), [total, "nothing"]]} onChange={(name) => { go(withQuery({ by: name })); }} />
        <code class="muted">{measure.expression}{measure.where && ` where ${measure.where}`}</code>
      </div>
      {asset.exists ? <Measured table={asset.asset} measure={measure.name} by={by?.name} /> : <Empty title="The table has not been made" />}
    </>
  );
}
