import type { VNode } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";

import { get } from "../api";
import { counted } from "../format";
import { useLoad } from "../load";
import { address, withQuery, go, useTitle, type Place } from "../router";
import { RequestBar } from "../runs/request";
import { StartForm } from "../runs/start";
import type { Accepted, PipelineMap, Problem, Script } from "../types";
import { Button, Dialog, Form, LinkButton } from "../ui/controls";
import { Empty, Loaded, Problems, ErrorNotice } from "../ui/feedback";
import { Status } from "../ui/status";
import { Canvas, problemsOf } from "./canvas";
import { graphOf, relativesOf, matches, only } from "./model";
import { Panel } from "./panel";
import { statusOf, useMap, useStatuses } from "./status";

/** The problems that only binding the queries finds come later than the graph. */
function useProblems({ folder, deployment, problems }: PipelineMap, ready: boolean): Problem[] {
  return useLoad(async (signal) => (ready ? get<Problem[]>("/pipelines/problems", { folder }, signal) : problems), [folder, deployment, ready]).value ?? problems;
}

function Search({ text, found, onPick }: { text: string; found: number; onPick: () => void }): VNode {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const onKey = (event: KeyboardEvent): void => {
      if (event.target instanceof Element && event.target.closest("input, select, dialog")) return;
      if (event.key === "Escape") go(withQuery({ node: undefined, focus: undefined, search: undefined }), true);
      if (event.key !== "/") return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener("keydown", onKey);
    return () => {
      removeEventListener("keydown", onKey);
    };
  }, []);
  return (
    <Form layout="row search" onSubmit={onPick}>
      <input ref={input} type="search" name="search" aria-label="Find a script or an asset" placeholder="Find a script or an asset ( / )" value={text} autocomplete="off"
        onInput={(event) => { go(withQuery({ search: event.currentTarget.value }), true); }} />
      {text && <small role="status">{found} found</small>}
    </Form>
  );
}

function Pipeline({ map, query }: { map: PipelineMap; query: URLSearchParams }): VNode {
  const nodeStatuses = useStatuses(map);
  const problems = useProblems(map, nodeStatuses.value !== undefined);
  const [dialog, setDialog] = useState<{ from?: Script } | "problems">();
  const [request, setRequest] = useState<Accepted>();
  const chosen = map.scripts.find((script) => script.path === query.get("node"));
  const [focus, search] = [query.has("focus") ? chosen?.path : undefined, query.get("search") ?? ""];
  const graph = useMemo(() => {
    const whole = graphOf(map);
    return focus ? only(whole, relativesOf(whole, focus)) : whole;
  }, [map.deployment, map.folder, focus]);
  const found = search ? graph.nodes.filter((node) => matches(node, search)) : [];
  const close = (): void => {
    setDialog(undefined);
  };
  return (
    <div class="workbench">
      <div class="toolbar">
        <h1 class="unseen">{map.folder}</h1>
        <Search text={search} found={found.length} onPick={() => { go(withQuery({ search: undefined, node: found.find((node) => node.kind === "script")?.id })); }} />
        {problems.length > 0 && (
          <Button onClick={() => { setDialog("problems"); }}>
            <Status state={problems.some((problem) => problem.severity === "error") ? "error" : "warning"} label={counted(problems.length, "problem")} />
          </Button>
        )}
        <LinkButton icon="plus" href={address("new")}>New node</LinkButton>
        <Button primary icon="play" needs="run" onClick={() => { setDialog({}); }}>Run pipeline</Button>
      </div>
      {!nodeStatuses.value && <ErrorNotice error={nodeStatuses.error} />}
      {request && <RequestBar key={request.request} accepted={request} onClose={() => { setRequest(undefined); }} />}
      <div class="beside">
        <Canvas key={focus} graph={graph} nodeStatuses={nodeStatuses.value} problems={problems} chosen={chosen?.path} search={search} hrefOf={({ path }) => withQuery({ node: path, search: undefined })} />
        {chosen && (
          <Panel script={chosen} nodeStatus={statusOf(chosen, nodeStatuses.value)} problems={problemsOf(chosen, problems)} focused={focus !== undefined} onRun={() => { setDialog({ from: chosen }); }} />
        )}
      </div>
      {dialog === "problems" && <Dialog title="Problems" onClose={close}><Problems problems={problems} /></Dialog>}
      {typeof dialog === "object" && (
        <Dialog title={dialog.from ? `Run from ${dialog.from.path}` : `Run ${map.folder}`} onClose={close}>
          <StartForm map={map} from={dialog.from} onStart={(accepted) => { setRequest(accepted); close(); }} />
        </Dialog>
      )}
    </div>
  );
}

export function GraphPage({ folder, query }: Place): VNode {
  useTitle("");
  return (
    <Loaded from={useMap(folder)}>
      {(map) => map.scripts.length > 0 ? <Pipeline map={map} query={query} /> : (
        <div class="page">
          <Empty title={`${map.folder} has no nodes`}>
            <p>A node is a script whose first comment is <code>pipeline</code>.</p>
            <LinkButton icon="plus" href={address("new")}>New node</LinkButton>
          </Empty>
          <Problems problems={map.problems} />
        </div>
      )}
    </Loaded>
  );
}
