import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { parseExactly, post, upload } from "../api";
import { bytes } from "../format";
import { useAction } from "../load";
import type { Accepted, PipelineMap, Script } from "../types";
import { Button, Field, Form, Tick } from "../ui/controls";
import { ErrorNotice } from "../ui/feedback";
import { Icon } from "../ui/icon";

/** Millrace gives these their values. */
const supplied = ["partition", "trigger", "trigger_events"];

/** Reads the filled-in fields as the command line would: as JSON, or else as text. */
export function argumentsOf(texts: Record<string, string>): [string, unknown][] {
  return Object.entries(texts).filter(([, text]) => text !== "").map(([name, text]) => {
    try {
      return [name, parseExactly(text)];
    } catch {
      return [name, text];
    }
  });
}

interface FieldsProps {
  script?: Script;
  texts: Record<string, string>;
  onChange: (texts: Record<string, string>) => void;
}

export const ArgumentFields = ({ script, texts, onChange }: FieldsProps): VNode => (
  <>
    {script?.params.filter(({ name, object }) => !object && !supplied.includes(name)).map(({ name, type }) => (
      <Field label={type ? `${name} (${type})` : name} name={name} hint="its default" value={texts[name] ?? ""} onChange={(text) => { onChange({ ...texts, [name]: text }); }} />
    ))}
  </>
);

export const PartitionField = ({ grain, value, onChange }: { grain: string; value: string; onChange: (key: string) => void }): VNode => (
  <Field label={`Partition (${grain})`} name="partition" hint={grain === "dynamic" ? "its key" : "the present one"} value={value} onChange={onChange} />
);

const Picker = ({ name, file, required, onPick }: { name: string; file?: File; required: boolean; onPick: (file?: File) => void }): VNode => (
  <label class="picker">
    <input type="file" name={name} required={required} onChange={(event) => { onPick(event.currentTarget.files?.[0]); }} />
    <Icon name={file ? "file" : "upload"} />
    {file ? <span>{file.name} <small>{bytes(file.size)}</small></span> : <span>Choose or drop a file for <code>{name}</code></span>}
  </label>
);

/** Starts a folder, or one node and what follows it. */
export function StartForm({ map, from, onStart }: { map: PipelineMap; from?: Script; onStart: (accepted: Accepted) => void }): VNode {
  const [texts, setTexts] = useState<Record<string, string>>({});
  const [files, setFiles] = useState<Record<string, File | undefined>>({});
  const [partition, setPartition] = useState("");
  const [force, setForce] = useState(false);
  const [sent, setSent] = useState<{ name: string; share: number }>();
  const action = useAction();
  const grain = (from ?? map.scripts.find((script) => script.partitioned))?.partitioned;
  const objects = from?.params.filter((param) => param.object) ?? [];
  const takesUpload = from?.starters.some(({ kind }) => kind === "data_upload") ?? false;

  const start = async (): Promise<void> => {
    const uploads = [];
    for (const [name, file] of Object.entries(files)) {
      if (!file) continue;
      const value = await upload(file, (share) => {
        setSent({ name: file.name, share });
      });
      uploads.push({ script: from?.path, name, value });
    }
    const args = argumentsOf(texts).map(([name, value]) => ({ script: from?.path, name, value }));
    onStart(await post("/pipelines/run", { folder: map.folder, from: from?.path, partition, force, args, uploads }));
  };
  return (
    <Form onSubmit={() => { action.perform(start); }}>
      {!from && <p class="muted">The first nodes always run. Each of the others runs if its input or its script has changed.</p>}
      {objects.map(({ name }) => <Picker name={name} file={files[name]} required={takesUpload && objects.length === 1} onPick={(file) => { setFiles({ ...files, [name]: file }); }} />)}
      {grain && <PartitionField grain={grain} value={partition} onChange={setPartition} />}
      <ArgumentFields script={from} texts={texts} onChange={setTexts} />
      <Tick label={takesUpload ? "Load it even if it has been loaded before" : "Also run nodes whose inputs have not changed"} checked={force} onChange={setForce} />
      {sent && (
        <label class="row">
          <progress value={sent.share} />
          <small>{Math.floor(100 * sent.share)}% of {sent.name} sent</small>
        </label>
      )}
      <ErrorNotice error={action.error} />
      <div>
        <Button primary icon={takesUpload ? "upload" : "play"} needs="run" disabled={action.busy}>{takesUpload ? "Upload and run" : "Run"}</Button>
      </div>
    </Form>
  );
}
