// The bodies of the HTTP API, as far as the web UI uses them.

export type Scope = "read" | "run" | "deploy";

export interface Identity {
  workspace: string;
  local: boolean;
  open: boolean;
  scopes: Scope[];
}

export interface Folder {
  folder: string;
  script_count: number;
}

/** A command that a fix names. Its target is missing where the server does not know it. */
export interface FixAction {
  kind: string;
  target?: string;
  flags?: string;
}

export interface Problem {
  file: string;
  line: number;
  severity: "error" | "warning";
  message: string;
  fix?: string;
  action?: FixAction;
  script?: string;
}

export type Language = "duckdb" | "python3" | "bun" | "bash" | "postgresql" | "dbt";

export interface Param {
  name: string;
  type?: string;
  object?: boolean;
}

export interface ScriptTrigger {
  kind: string;
  path?: string;
  detail?: string;
  disabled?: boolean;
}

export interface Script {
  path: string;
  file: string;
  language: Language;
  summary?: string;
  library?: boolean;
  partitioned?: string;
  badges: { kind: string; text: string }[];
  params: Param[];
  starters: ScriptTrigger[];
  inputs: { asset: string; triggers: boolean; sources?: string[] }[];
  writes: string[];
  libraries?: string[];
}

export interface PipelineMap {
  deployment: string;
  folder: string;
  scripts: Script[];
  elsewhere: Record<string, string>;
  problems: Problem[];
}

export interface AssetStatus {
  asset: string | null;
  script: string;
  state: "blocked" | "stale" | "running" | "waiting" | "fresh";
  reasons: string[];
  fix?: string;
  notes: string[];
  waiting_on: string[];
  last_change: string | null;
  last_success: string | null;
  partitions?: { made: number; missing: string[]; failed: string[]; stale: string[] };
}

export const runStatuses = ["queued", "running", "retrying", "succeeded", "failed", "cancelled", "skipped"] as const;
export type RunStatus = (typeof runStatuses)[number];

export interface RowCounts {
  inserted: number;
  updated: number;
  deleted: number;
  quarantined?: number;
}

export interface Failure {
  message: string;
  file?: string;
  line?: number;
  record?: string;
  fix?: string;
  action?: FixAction;
  stack?: string;
}

export interface Run {
  id: string;
  script: string;
  deployment: string;
  tag?: string;
  status: RunStatus;
  reason: string;
  note?: string;
  holds?: boolean;
  no_skip?: boolean;
  unloaded?: boolean;
  attempts: number;
  worker?: string;
  args?: Record<string, unknown>;
  version?: { asset?: string; batch?: { trigger: string; records: number; range?: string } };
  partition?: string;
  parent?: string;
  queued_at: string;
  started_at?: string;
  finished_at?: string;
  result?: unknown;
  failure?: Failure;
  produced?: string[];
  rows: RowCounts;
  cascade?: number;
}

export interface Runs {
  runs: Run[];
}

export interface Changes extends Runs {
  position: number;
  open: boolean;
  deployment: string;
}

export interface Accepted {
  request: string;
  left_out: string[];
  notice?: string;
}

export interface TestOutcome {
  test: string;
  line: number;
  violating: number;
  warn?: boolean;
  finding?: string;
  sample?: unknown[];
}

export interface Cells {
  columns: string[] | null;
  rows: (string | null)[][];
  more?: boolean;
  numeric?: boolean[];
  csv?: string;
}

export interface ColumnRef {
  asset: string;
  name: string;
}

export interface Metric {
  name: string;
  expression: string;
  where?: string;
}

export interface Asset {
  asset: string;
  sql?: string;
  exists: boolean;
  columns: { name: string; type: string }[];
  producers: string[];
  consumers: string[];
  upstream: Record<string, ColumnRef[] | null>;
  downstream: Record<string, ColumnRef[] | null>;
  tests: string[];
  tested_by: Run | null;
  deferred_tested_by?: Run;
  measures: Metric[] | null;
  dimensions: Metric[] | null;
  partitioned?: string;
}

export interface Snapshot {
  snapshot_id: number;
  time: string;
  run?: string;
  changes: string[];
  partition?: string;
  rows?: RowCounts;
}

export interface Partition {
  key: string;
  state: "made" | "stale" | "failed" | "running" | "missing";
  group: string;
  reason?: string;
  run?: string;
}

export interface Grid {
  grain: string;
  cells: Partition[];
  earlier?: string;
}

export interface Draft {
  file: string;
  text: string;
  version: string;
}

export interface Saved {
  version: string;
  script: string;
}

export interface Trigger {
  path: string;
  kind: string;
  script: string;
  state: string;
  reason: string;
  position: string;
  lag: number | null;
  lag_bytes: number | null;
  retained_bytes: number | null;
  waiting: number;
  actions?: FixAction[];
  held_by?: string;
  last_error: string;
  warnings: string[] | null;
}

export interface Fleet {
  workers: { name: string; tags: string[] | null; slots: number; running: number; state: string; reason?: string }[] | null;
  tags: { tag: string; queued: number; running: number; retrying: number; oldest_queued?: string; workers: number; slots: number }[] | null;
}
