import { Graph as Layers, layout, type EdgeLabel, type GraphLabel, type NodeLabel } from "@dagrejs/dagre";

import type { Edge, Graph, Node } from "./model";

export interface Box {
  x: number;
  y: number;
  width: number;
  height: number;
}

export interface Drawing {
  width: number;
  height: number;
  /** From left to right, which is also the order in which Tab visits them. */
  nodes: { node: Node; box: Box }[];
  edges: { edge: Edge; path: string }[];
}

interface Point {
  x: number;
  y: number;
}

// These match graph.css.
const card = { width: 232, head: 56, badges: 24, output: 27, border: 2 };
const pill = { width: 150, height: 42 };
const gap = { across: 56, down: 20 };

/** A card shows this many outputs. If it has more, the last row counts the rest. */
export const mostOutputs = 5;

/** Badges are wrapped here, by their length, so that a card's height is known before it is drawn. */
export function badgeRows<Badge extends { text: string }>(badges: Badge[]): Badge[][] {
  const rows: Badge[][] = [];
  let room = 0;
  for (const badge of badges) {
    const width = 6 * badge.text.length + 16;
    if (width > room) {
      rows.push([]);
      room = card.width - 18;
    }
    rows.at(-1)?.push(badge);
    room -= width;
  }
  return rows;
}

function sizeOf(node: Node): { width: number; height: number } {
  if (node.kind !== "script") return { ...pill };
  const { badges, writes } = node.script;
  return { width: card.width, height: card.border + card.head + badgeRows(badges).length * card.badges + Math.min(writes.length, mostOutputs) * card.output };
}

function exitOf(node: Node, box: Box, output?: number): Point {
  const below = node.kind === "script" && output !== undefined ? Math.max(0, Math.min(node.script.writes.length, mostOutputs) - 1 - output) : undefined;
  return { x: box.x + box.width, y: below === undefined ? box.y + box.height / 2 : box.y + box.height - (below + 0.5) * card.output };
}

const curveThrough = (points: Point[]): string =>
  points.map(({ x, y }, i) => {
    const last = points[i - 1];
    return last ? `C${(last.x + x) / 2},${last.y} ${(last.x + x) / 2},${y} ${x},${y}` : `M${x},${y}`;
  }).join("");

export function draw({ nodes, edges }: Graph): Drawing {
  const layers = new Layers<GraphLabel, NodeLabel, EdgeLabel>();
  // The best ranking takes seconds on a large graph.
  layers.setGraph({ rankdir: "LR", nodesep: gap.down, ranksep: gap.across, edgesep: 10, ranker: nodes.length > 150 ? "tight-tree" : "network-simplex" });
  for (const node of nodes) layers.setNode(node.id, sizeOf(node));
  for (const edge of edges) layers.setEdge(edge.from, edge.to, { weight: edge.kind === "triggers" ? 2 : 1 });
  layout(layers);

  const placed = new Map(nodes.map((node) => {
    const { x = 0, y = 0, width, height } = layers.node(node.id);
    return [node.id, { node, box: { x: Math.round(x - width / 2), y: Math.round(y - height / 2), width, height } }];
  }));
  const columns = new Map<number, number>();
  for (const { box } of placed.values()) columns.set(box.x + box.width / 2, Math.max(box.width, columns.get(box.x + box.width / 2) ?? 0));

  const route = (edge: Edge): Drawing["edges"] => {
    const [from, to] = [placed.get(edge.from), placed.get(edge.to)];
    if (!from || !to) return [];
    const [start, end] = [exitOf(from.node, from.box, edge.output), { x: to.box.x, y: to.box.y + card.head / 2 }];
    const rimOf = ({ x, width }: Box, side: number): number => x + width / 2 + (side * (columns.get(x + width / 2) ?? width)) / 2;
    // An edge runs level through each column that it passes, and bends only between columns, so that it crosses no card.
    const passes = (layers.edge(edge.from, edge.to).points ?? []).slice(1, -1).flatMap(({ x, y }) => {
      const width = columns.get(Math.round(x));
      return width === undefined ? [] : [{ x: x - width / 2, y }, { x: x + width / 2, y }];
    });
    return [{ edge, path: curveThrough([start, { ...start, x: rimOf(from.box, 1) }, ...passes, { ...end, x: end.x - 7 }]) }];
  };
  const { width = 0, height = 0 } = nodes.length > 0 ? layers.graph() : {};
  return { width, height, nodes: [...placed.values()].sort((a, b) => a.box.x - b.box.x || a.box.y - b.box.y), edges: edges.flatMap(route) };
}
