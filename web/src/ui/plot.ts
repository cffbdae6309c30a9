import uPlot from "uplot";

export interface Series {
  name: string;
  /** Seconds since 1970, rising. */
  times: number[];
  values: (number | null)[];
  /** Steps suit a value that holds until the next point. Dates are shown in UTC, so that no day shifts. */
  shape: "steps" | "dates";
}

const height = 240;

/** Draws a line chart that follows its holder's width and the theme. It returns what removes the chart. */
export function plot(holder: HTMLElement, { name, times, values, shape }: Series): () => void {
  const style = (): CSSStyleDeclaration => getComputedStyle(holder);
  const lines = { stroke: () => style().borderTopColor, width: 1 };
  const axis: uPlot.Axis = { stroke: () => style().color, grid: lines, ticks: lines, font: `12px ${style().fontFamily}` };
  const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 });
  const chart = new uPlot(
    {
      width: holder.clientWidth,
      height,
      padding: [12, 24, 0, 0],
      tzDate: shape === "dates" ? (seconds) => uPlot.tzDate(new Date(seconds * 1000), "UTC") : undefined,
      scales: { y: { range: (_chart, low, high) => uPlot.rangeNum(Math.min(0, low), Math.max(0, high), 0.1, true) } },
      axes: [axis, { ...axis, values: (_chart, ticks) => ticks.map((tick) => compact.format(tick)) }],
      series: [{}, { label: name, stroke: () => style().accentColor, width: 2, points: { size: 6 }, paths: shape === "steps" ? uPlot.paths.stepped?.({ align: 1 }) : undefined }],
    },
    [times, values],
    holder,
  );
  const resized = new ResizeObserver(() => {
    chart.setSize({ width: holder.clientWidth, height });
  });
  const repaint = (): void => {
    chart.redraw(false, true);
  };
  resized.observe(holder);
  addEventListener("theme", repaint);
  return () => {
    removeEventListener("theme", repaint);
    resized.disconnect();
    chart.destroy();
  };
}
