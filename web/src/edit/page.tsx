import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";

import { may, post, session } from "../api";
import { lastPart } from "../format";
import { Canvas } from "../graph/canvas";
import { graphOf, relativesOf, only } from "../graph/model";
import { useMap, useStatuses } from "../graph/status";
import { sleep } from "../live";
import { useAction, useLoad } from "../load";
import { withQuery, go, links, useTitle, type Place } from "../router";
import { RequestOutcome } from "../runs/request";
import { ArgumentFields, PartitionField, StartForm, argumentsOf } from "../runs/start";
import type { Accepted, Cells, Draft, PipelineMap, Script } from "../types";
import { Code } from "../ui/code";
import { Button, Form, Tabs } from "../ui/controls";
import { Problems, ErrorNotice, Waiting } from "../ui/feedback";
import { Status } from "../ui/status";
import { Rows } from "../ui/table";
import { Cursor } from "./cursor";
import { useDraft, type Editing } from "./draft";

const typingPause = 300;

/** Draws and checks the folder as it would be with this text. The last answer stays while the next is on its way. */
function useCheck(folder: string, file: string, text: string): { map?: PipelineMap; error?: Error } {
  const [map, setMap] = useState<PipelineMap>();
  const { value, error } = useLoad(async (signal) => {
    if (map) await sleep(typingPause);
    return post<PipelineMap>("/drafts/check", { folder, file, text }, signal);
  }, [text], "deploys");
  useEffect(() => {
    if (value) setMap(value);
  }, [value]);
  return { map, error };
}

const Clash = ({ theirs, keep }: { theirs: Draft; keep: Editing["keep"] }): VNode => (
  <div class="notice warn stack" role="alert">
    <p>{theirs.version === "" ? "This file was removed while you were editing it." : "This file was changed outside the editor. It now reads:"}</p>
    {theirs.version !== "" && <pre class="log">{theirs.text}</pre>}
    <div class="row">
      <Button onClick={() => { keep("mine"); }}>Keep my text</Button>
      {theirs.version !== "" && <Button onClick={() => { keep("theirs"); }}>Take theirs</Button>}
    </div>
  </div>
);

function Neighbourhood({ map, deployed, script }: { map: PipelineMap; deployed?: PipelineMap; script?: Script }): VNode {
  const graph = useMemo(() => {
    const whole = graphOf(map);
    return script ? only(whole, relativesOf(whole, script.path)) : whole;
  }, [JSON.stringify(map.scripts)]);
  const hrefOf = ({ file, path, language }: Script): string => (language === "dbt" ? links.node(path) : links.file(file));
  return <Canvas graph={graph} nodeStatuses={useStatuses(deployed).value} problems={map.problems} chosen={script?.path} hrefOf={hrefOf} />;
}

function Workbench({ place: { folder, query }, file, text, draft }: { place: Place; file: string; text: string; draft: Editing }): VNode {
  const { map, error } = useCheck(folder, file, text);
  const deployed = useMap(folder).value;
  const [script, saved] = [map, deployed].map((drawn) => drawn?.scripts.find((node) => node.file === file));
  const own = useMemo(() => map?.problems.filter((problem) => problem.file === file) ?? [], [map]);
  const problems = [...own, ...(map?.problems.filter((problem) => problem.file !== file && problem.severity === "error") ?? [])];
  const [saving, previewing] = [useAction(), useAction()];
  const [partition, setPartition] = useState("");
  const [texts, setTexts] = useState<Record<string, string>>({});
  const [rows, setRows] = useState<Cells>();
  const [accepted, setAccepted] = useState<Accepted>();
  const hasPreview = file.endsWith(".sql") && !file.endsWith(".pg.sql");
  const tabs = ["problems", ...(hasPreview ? ["preview"] : []), "run", ...(file.endsWith(".sql") ? [] : ["cursor"])];
  const tab = tabs.find((name) => name === query.get("tab")) ?? "problems";

  const save = (): void => {
    if (may("deploy") && !draft.theirs && !saving.busy) saving.perform(draft.save);
  };
  const preview = (): void => {
    if (!hasPreview) return;
    go(withQuery({ tab: "preview" }), true);
    setRows(undefined);
    previewing.perform(async () => {
      setRows(await post("/drafts/preview", { file, text, partition, args: Object.fromEntries(argumentsOf(texts)) }));
    });
  };
  const saveAndRun = async (node: Script): Promise<void> => {
    await draft.save();
    go(withQuery({ tab: "run" }), true);
    // A node that takes a file is started from the form, which has a picker.
    if (node.params.some((param) => param.object)) return;
    const args = argumentsOf(texts).map(([name, value]) => ({ script: node.path, name, value }));
    setAccepted(await post("/pipelines/run", { folder, from: node.path, partition, args }));
  };
  const inputs = (
    <>
      {script?.partitioned && <PartitionField grain={script.partitioned} value={partition} onChange={setPartition} />}
      <ArgumentFields script={script} texts={texts} onChange={setTexts} />
    </>
  );
  return (
    <div class="workbench">
      <div class="toolbar">
        <div class="row grow">
          <h1 class="mono clipped">{file}</h1>
          <span role="status">{draft.unsaved ? <Status state="warning" label="unsaved" /> : <small>{session().local ? "saved" : "deployed"}</small>}</span>
        </div>
        {draft.unsaved && saved && <Button onClick={() => { draft.keep("theirs"); }}>Revert</Button>}
        {hasPreview && <Button icon="table" hint="Ctrl-Enter" disabled={previewing.busy} onClick={preview}>Preview</Button>}
        <Button needs="deploy" hint="Ctrl-S" disabled={!draft.unsaved || saving.busy || draft.theirs !== undefined} onClick={save}>{session().local ? "Save" : "Deploy"}</Button>
        <Button primary icon="play" needs={draft.unsaved && may("run") ? "deploy" : "run"} disabled={!script || script.library === true || saving.busy || draft.theirs !== undefined}
          onClick={() => { if (script) saving.perform(() => saveAndRun(script)); }}>
          {!draft.unsaved ? "Run" : session().local ? "Save and run" : "Deploy and run"}
        </Button>
      </div>
      {draft.theirs ? <Clash theirs={draft.theirs} keep={draft.keep} /> : <ErrorNotice error={saving.error} />}
      <div class="editing">
        <Code file={file} text={text} problems={own} line={Number(query.get("line")) || undefined} onChange={draft.change} shortcuts={{ "Mod-s": save, "Mod-Enter": preview }} />
        {map ? <Neighbourhood map={map} deployed={deployed} script={script} /> : <div class="canvas" />}
        <section class="results">
          <Tabs tabs={tabs} chosen={tab} />
          <div class="stack">
            {tab === "problems" && <ErrorNotice error={error} />}
            {tab === "problems" && map && (problems.length > 0 ? <Problems problems={problems} /> : <Status state="passed" label="The checker finds nothing wrong." />)}
            {tab === "preview" && (
              <>
                <Form layout="row wrap bottom" onSubmit={preview}>{inputs}<Button disabled={previewing.busy}>Show the rows</Button><small>A preview writes nothing.</small></Form>
                <ErrorNotice error={previewing.error} />
                {previewing.busy ? <Waiting /> : rows && <Rows cells={rows} />}
              </>
            )}
            {tab === "run" && (
              <>
                {deployed && saved?.params.some((param) => param.object) ? <StartForm map={deployed} from={saved} onStart={setAccepted} /> : <div class="row wrap">{inputs}</div>}
                {accepted ? <RequestOutcome key={accepted.request} accepted={accepted} /> : <p class="muted">A run starts this node, and then all that follows it.</p>}
              </>
            )}
            {tab === "cursor" && (saved ? <Cursor script={saved.path} /> : <p class="muted">Only a saved node has a cursor.</p>)}
          </div>
        </section>
      </div>
    </div>
  );
}

function Editor({ place, file }: { place: Place; file: string }): VNode {
  const draft = useDraft(file);
  useTitle((draft.unsaved ? "• " : "") + lastPart(file));
  if (draft.text === undefined) return draft.error ? <ErrorNotice error={draft.error} /> : <Waiting />;
  return <Workbench place={place} file={file} text={draft.text} draft={draft} />;
}

export function EditPage(place: Place): VNode {
  const file = place.query.get("file") ?? "";
  return <Editor key={file} place={place} file={file} />;
}
