import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { get } from "../api";
import { languageNames } from "../format";
import { useMap } from "../graph/status";
import { useAction } from "../load";
import { address, withQuery, go, pathOf, useTitle, type Place } from "../router";
import type { Asset } from "../types";
import { Button, Choice, Field, Form } from "../ui/controls";
import { ErrorNotice } from "../ui/feedback";
import { beginFile } from "./draft";
import { firstText, suffixOf, writableLanguages, type Writable } from "./templates";

export function CreatePage({ folder, query }: Place): VNode {
  useTitle("New node");
  const [name, setName] = useState("");
  const [language, setLanguage] = useState<Writable>("duckdb");
  const action = useAction();
  const scripts = useMap(folder).value?.scripts ?? [];
  const after = query.get("after") ?? "";
  const path = `${pathOf(folder)}/${name.trim()}`;
  const file = path + suffixOf(language);
  const assets = [...new Set([after, ...scripts.flatMap((script) => script.writes)])].filter(Boolean).sort();

  const create = async (): Promise<void> => {
    if (!/^[\p{L}\p{N}_][\p{L}\p{N}_-]*$/u.test(name.trim())) throw new Error("A name has letters, digits, _ and -, and no suffix.");
    if (scripts.some((script) => script.path === path)) throw new Error(`${path} exists already. Choose another name.`);
    const upstream = after ? await get<Asset>("/assets", { uri: after }) : undefined;
    beginFile(file, firstText(language, name.trim(), upstream && { uri: upstream.asset, sql: upstream.sql }));
    go(address("edit", { file }));
  };
  return (
    <div class="page narrow">
      <h1>New node</h1>
      <Form layout="box stack" onSubmit={() => { action.perform(create); }}>
        <Field label="Name" name="name" required hint="daily_orders" value={name} onChange={setName} />
        <Choice label="Language" name="language" value={language} options={writableLanguages.map((option) => [option, languageNames[option]])} onChange={(option) => { setLanguage(option as Writable); }} />
        <Choice label="Runs after" name="after" value={after} options={[["", "nothing"], ...assets.map((uri): [string, string] => [uri, uri])]} onChange={(uri) => { go(withQuery({ after: uri }), true); }} />
        <p class="muted">Nothing is written until you save{name.trim() && <> <code>{file}</code></>}.</p>
        <ErrorNotice error={action.error} />
        <div><Button primary disabled={action.busy}>Open in the editor</Button></div>
      </Form>
    </div>
  );
}
