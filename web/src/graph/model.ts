// A script is a card with its outputs attached. Triggers, and assets that the folder does not make, stand alone.

import type { PipelineMap, Script, ScriptTrigger } from "../types";

export type Node = { id: string } & (
  | { kind: "script"; script: Script }
  | { kind: "asset"; uri: string; maker?: string }
  | { kind: "trigger"; starter: ScriptTrigger; script: string }
);

export interface Edge {
  from: string;
  to: string;
  /** The output of a card at which the edge starts. */
  output?: number;
  kind: "triggers" | "reads" | "calls";
}

export interface Graph {
  nodes: Node[];
  edges: Edge[];
}

export function graphOf({ scripts, elsewhere }: PipelineMap): Graph {
  const nodes = new Map<string, Node>(scripts.map((script) => [script.path, { id: script.path, kind: "script", script }]));
  const makers = Map.groupBy(scripts.flatMap(({ path, writes }) => writes.map((uri, output) => ({ uri, from: path, output }))), (port) => port.uri);
  const edges: Edge[] = [];
  for (const { path: to, starters, inputs, libraries } of scripts) {
    starters.forEach((starter, i) => {
      const id = `${to}#${i}`;
      nodes.set(id, { id, kind: "trigger", starter, script: to });
      edges.push({ from: id, to, kind: starter.disabled ? "reads" : "triggers" });
    });
    for (const input of inputs) {
      const kind = input.triggers ? "triggers" : "reads";
      for (const uri of input.sources ?? [input.asset]) {
        if (!makers.has(uri)) nodes.set(uri, { id: uri, kind: "asset", uri, maker: elsewhere[uri] });
        edges.push(...(makers.get(uri) ?? [{ from: uri, output: undefined }]).map(({ from, output }): Edge => ({ from, output, to, kind })));
      }
    }
    edges.push(...(libraries ?? []).filter((from) => nodes.has(from)).map((from): Edge => ({ from, to, kind: "calls" })));
  }
  return { nodes: [...nodes.values()], edges: edges.filter((edge) => edge.from !== edge.to) };
}

/** A node with all that is upstream and downstream of it. */
export function relativesOf({ edges }: Graph, id: string): Set<string> {
  const reach = (near: "from" | "to", far: "from" | "to"): Set<string> => {
    const [next, found] = [Map.groupBy(edges, (edge) => edge[near]), new Set([id])];
    for (const node of found) next.get(node)?.forEach((edge) => found.add(edge[far]));
    return found;
  };
  return new Set([...reach("from", "to"), ...reach("to", "from")]);
}

export const only = ({ nodes, edges }: Graph, kept: Set<string>): Graph => ({
  nodes: nodes.filter((node) => kept.has(node.id)),
  edges: edges.filter((edge) => kept.has(edge.from) && kept.has(edge.to)),
});

export function matches(node: Node, search: string): boolean {
  const words = node.kind === "script" ? [node.id, node.script.summary, ...node.script.writes, ...node.script.badges.map((badge) => badge.text)]
    : node.kind === "asset" ? [node.uri] : [node.starter.kind];
  return words.some((word) => word?.toLowerCase().includes(search.trim().toLowerCase()));
}
