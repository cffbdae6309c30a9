import type { Language, RowCounts, Run } from "./types";

export const number = (value: number): string => value.toLocaleString("en-US");

export const counted = (count: number, noun: string): string => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(milliseconds: number): string {
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
}

export function ago(time: string): string {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / (24 * 60))} days ago`;
}

export const instant = (time: string): string => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

export function bytes(size: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, size)) / 10));
  return power === 0 ? `${size} B` : `${(size / 1024 ** power).toFixed(1)} ${" KMGT".charAt(power)}iB`;
}

export function rowChanges({ inserted, updated, deleted, quarantined = 0 }: RowCounts): string {
  const parts: [number, string][] = [[inserted, "added"], [updated, "updated"], [deleted, "deleted"], [quarantined, "quarantined"]];
  return parts.flatMap(([count, verb]) => (count > 0 ? [`${number(count)} ${verb}`] : [])).join(", ");
}

export const hasEnded = (run: Run): boolean => !["queued", "running", "retrying"].includes(run.status);

export const took = (run: Run): string => (run.started_at ? duration((run.finished_at ? Date.parse(run.finished_at) : Date.now()) - Date.parse(run.started_at)) : "");

export const shortID = (id: string): string => id.slice(0, 8);

export const lastPart = (path: string): string => path.slice(path.lastIndexOf("/") + 1);

export const firstLine = (text: string): string => text.split("\n", 1)[0] ?? "";

export const isTable = (uri: string): boolean => /^(ducklake|datatable|dbt):/.test(uri);

/** An asset's name without its kind, nor the lake that most are in. */
export const assetName = (uri: string): string => uri.replace(/^ducklake:\/\/main\/|^\w+:\/\/\/?/, "");

export const languageNames: Record<Language, string> = { duckdb: "DuckDB", python3: "Python", bun: "TypeScript", bash: "Bash", postgresql: "PostgreSQL", dbt: "dbt" };
