import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";

import { useLoad } from "../load";
import { ErrorNotice } from "./feedback";
import type { Series } from "./plot";

export function Chart({ series }: { series: Series }): VNode {
  const holder = useRef<HTMLDivElement>(null);
  const { value: library, error } = useLoad(() => import("./plot"), []);
  useEffect(() => (holder.current ? library?.plot(holder.current, series) : undefined), [library, JSON.stringify(series)]);
  return (
    <figure class="box" aria-label={`A chart of ${series.name} over time`}>
      <ErrorNotice error={error} />
      <div class="chart" ref={holder} />
    </figure>
  );
}

export function Bars({ bars }: { bars: { label: string; text: string | null }[] }): VNode {
  const values = bars.map((bar) => Number(bar.text) || 0);
  const low = Math.min(0, ...values);
  const percent = (value: number): string => `${(100 * value) / (Math.max(0, ...values) - low || 1)}%`;
  return (
    <figure class="box bars">
      {bars.map(({ label, text }, i) => (
        <>
          <span class="clipped" title={label}>{label}</span>
          <span class="track">
            <span style={{ left: percent(Math.min(0, values[i] ?? 0) - low), width: percent(Math.abs(values[i] ?? 0)) }} />
          </span>
          <span class="number">{text ?? "NULL"}</span>
        </>
      ))}
    </figure>
  );
}
