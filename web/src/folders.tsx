import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import { session } from "./api";
import { counted } from "./format";
import { address, go, useTitle } from "./router";
import type { Folder } from "./types";
import { Button, Field, Form } from "./ui/controls";
import { Empty } from "./ui/feedback";

/** Lists the pipelines, or goes straight to the only one. */
export function FoldersPage({ folders }: { folders: Folder[] }): VNode {
  useTitle("Pipelines");
  const [name, setName] = useState("");
  useEffect(() => {
    if (folders.length === 1) go(address("", {}, folders[0]?.folder), true);
  }, [folders]);
  return (
    <div class="page narrow">
      <h1>Pipelines</h1>
      {folders.map(({ folder, script_count: nodes }) => (
        <a class="box row spread plain" href={address("", {}, folder)}><strong>{folder}</strong><small>{counted(nodes, "node")}</small></a>
      ))}
      {folders.length === 0 && (
        <Empty title="There is no pipeline yet">
          <p>{session().local ? <>Start one here, or run <code>millrace init</code> for an example.</> : <>Start one here, or send a workspace with <code>millrace deploy</code>.</>}</p>
        </Empty>
      )}
      <Form layout="row wrap bottom" onSubmit={() => { go(address("new", {}, name.trim())); }}>
        <Field label="A new folder" name="folder" required hint="sales" value={name} onChange={setName} />
        <Button icon="plus">Add its first node</Button>
      </Form>
    </div>
  );
}
