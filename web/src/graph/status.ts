import { get, post } from "../api";
import { ago, firstLine, hasEnded, took } from "../format";
import { useLoad, type Loading } from "../load";
import type { AssetStatus, PipelineMap, Run, Runs, Script } from "../types";

/** Where a node stands, and why. */
export interface NodeStatus {
  state: string;
  why: string;
  run?: Run;
  /** The command that mends it. */
  fix?: string;
  notes: string[];
}

export interface NodeStatuses {
  statuses: Map<string, AssetStatus[]>;
  latest: Map<string, Run>;
}

/** Freshness runs out with no event. */
const lookEvery = 15_000;

export const useMap = (folder: string): Loading<PipelineMap> => useLoad((signal) => get("/pipelines/map", { folder }, signal), [folder], "deploys");

export function useStatuses(map?: PipelineMap): Loading<NodeStatuses> {
  const folder = map?.scripts.length ? map.folder : undefined;
  return useLoad(async (signal) => {
    if (folder === undefined) return { statuses: new Map(), latest: new Map() };
    const [{ assets }, { runs }] = await Promise.all([
      post<{ assets: AssetStatus[] }>("/pipelines/status", { folder }, signal),
      get<Runs>("/pipelines/latest", { folder }, signal),
    ]);
    return { statuses: Map.groupBy(assets, (status) => status.script), latest: new Map(runs.map((run) => [run.script, run])) };
  }, [folder], lookEvery);
}

export function statusOf(script: Script, nodeStatuses?: NodeStatuses): NodeStatus {
  const [status, run] = [nodeStatuses?.statuses.get(script.path)?.[0], nodeStatuses?.latest.get(script.path)];
  const folder = script.path.slice(0, script.path.lastIndexOf("/") + 1);
  const notes = [...new Set(nodeStatuses?.statuses.get(script.path)?.flatMap((one) => one.notes))];
  const is = (state: string, why = ""): NodeStatus => ({ state, why: why.replaceAll(folder, ""), run, fix: status?.fix, notes });
  if (script.library) return is("library", "macros");
  if (!status) return is("");
  const reasons = status.reasons.join("; ");
  if (run && !hasEnded(run)) return is(run.status, run.note ?? run.partition ?? run.reason);
  if (status.state === "running") return is("running");
  if (status.state === "blocked" && run?.status !== "failed") return is("blocked", reasons);
  if (status.state !== "blocked" && status.waiting_on.length > 0) return is("waiting", `for ${status.waiting_on.join("; ")}`);
  if (run?.status === "failed") return is(status.state === "blocked" ? "blocked" : "failed", firstLine(run.failure?.message ?? reasons));
  if (run?.status === "skipped" || run?.status === "cancelled") return is(run.status, run.reason);
  if (status.state === "stale") return run || status.last_success ? is("stale", reasons) : is("not run");
  return is("succeeded", [status.last_success && ago(status.last_success), run && took(run)].filter(Boolean).join(" · "));
}
