import type { VNode } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";

import type { Problem, Script } from "../types";
import { Button } from "../ui/controls";
import { AssetPill, ScriptCard, TriggerPill } from "./cards";
import { draw } from "./layout";
import { relativesOf, matches, type Graph, type Node } from "./model";
import { statusOf, type NodeStatuses } from "./status";
import { Viewport } from "./viewport";

interface Props {
  graph: Graph;
  nodeStatuses?: NodeStatuses;
  problems: Problem[];
  chosen?: string;
  search?: string;
  hrefOf: (script: Script) => string;
}

/** A graph opens no smaller than this, even if it does not fit. */
const openingScale = 0.7;

export const problemsOf = (script: Script, problems: Problem[]): Problem[] => problems.filter((p) => p.script === script.path || p.file === script.file);

export function Canvas({ graph, nodeStatuses, problems, chosen, search, hrefOf }: Props): VNode {
  const frame = useRef<HTMLDivElement>(null);
  const layer = useRef<HTMLDivElement>(null);
  const viewport = useRef<Viewport | undefined>(undefined);
  const drawing = useMemo(() => draw(graph), [graph]);
  const found = search ? graph.nodes.filter((node) => matches(node, search)).map((node) => node.id) : undefined;
  const kin = useMemo(() => (chosen ? relativesOf(graph, chosen) : undefined), [graph, chosen]);
  const lit = found ? new Set(found) : kin;
  const wanted = drawing.nodes.find(({ node }) => node.id === (found?.[0] ?? chosen))?.box;

  const settle = useRef<() => void>(() => undefined);
  settle.current = () => {
    if (!viewport.current?.moved) viewport.current?.fit(openingScale);
    if (wanted) viewport.current?.reveal(wanted);
  };
  useLayoutEffect(() => {
    if (!frame.current || !layer.current) return undefined;
    const stop = new AbortController();
    viewport.current = new Viewport(frame.current, layer.current, stop.signal);
    const resized = new ResizeObserver(() => {
      settle.current();
    });
    resized.observe(frame.current);
    return () => {
      stop.abort();
      resized.disconnect();
    };
  }, []);
  useLayoutEffect(() => {
    settle.current();
  }, [drawing.width, drawing.height, wanted?.x, wanted?.y]);

  const contentOf = (node: Node): VNode => {
    if (node.kind === "asset") return <AssetPill uri={node.uri} maker={node.maker} />;
    if (node.kind === "trigger") return <TriggerPill starter={node.starter} script={node.script} />;
    return <ScriptCard script={node.script} href={hrefOf(node.script)} nodeStatus={statusOf(node.script, nodeStatuses)} problems={problemsOf(node.script, problems)} />;
  };
  const isLit = (id: string): boolean => lit?.has(id) ?? true;
  const isRunning = (id: string): boolean => nodeStatuses?.latest.get(id)?.status === "running";
  return (
    <div class="canvas">
      <div class="frame" ref={frame} tabIndex={0} role="group" aria-label="The graph. Arrow keys pan, plus and minus zoom, and 0 shows it all." onDragStart={(event) => { event.preventDefault(); }}>
        <div class="layer" ref={layer} style={{ width: `${drawing.width}px`, height: `${drawing.height}px` }}>
          <svg class="edges" width={drawing.width} height={drawing.height} aria-hidden="true">
            <marker id="arrow" viewBox="0 0 8 8" refX="1" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse">
              <path d="M0 0l8 4l-8 4z" />
            </marker>
            {drawing.edges.map(({ edge: { from, to, kind }, path }) => (
              <path d={path} marker-end="url(#arrow)" class={`edge ${kind}${isLit(from) && isLit(to) ? "" : " dim"}${kind === "triggers" && isRunning(to) ? " flowing" : ""}`} />
            ))}
          </svg>
          {drawing.nodes.map(({ node, box }) => (
            <div
              key={node.id}
              data-node={node.id}
              class={`node${node.id === chosen ? " chosen" : ""}${isLit(node.id) ? "" : " dim"}`}
              style={{ left: `${box.x}px`, top: `${box.y}px`, width: `${box.width}px`, height: `${box.height}px` }}
              onFocusIn={(event) => {
                if (event.target instanceof Element && event.target.matches(":focus-visible")) viewport.current?.reveal(box);
              }}
            >
              {contentOf(node)}
            </div>
          ))}
        </div>
      </div>
      <div class="zoom">
        <Button icon="plus" label="Zoom in" onClick={() => viewport.current?.zoom(1.25)} />
        <Button icon="minus" label="Zoom out" onClick={() => viewport.current?.zoom(0.8)} />
        <Button icon="fit" label="Show it all" onClick={() => viewport.current?.fit()} />
      </div>
    </div>
  );
}
