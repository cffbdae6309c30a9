import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { lastPart } from "./format";
import { useMap } from "./graph/status";
import { links, useTitle, type Place } from "./router";
import { RequestOutcome } from "./runs/request";
import { StartForm } from "./runs/start";
import type { Accepted, PipelineMap, Script } from "./types";
import { AssetLink } from "./ui/controls";
import { Empty, Loaded } from "./ui/feedback";

function Upload({ map, script }: { map: PipelineMap; script: Script }): VNode {
  const [accepted, setAccepted] = useState<Accepted>();
  return (
    <section class="box stack" data-script={script.path}>
      <header class="row wrap spread">
        <h2><a class="plain" href={links.node(script.path)}>{lastPart(script.path)}</a></h2>
        <div class="row wrap">{script.writes.map((uri) => <AssetLink uri={uri} />)}</div>
      </header>
      {script.summary && <p class="muted">{script.summary}</p>}
      <StartForm map={map} from={script} onStart={setAccepted} />
      {accepted && <RequestOutcome key={accepted.request} accepted={accepted} />}
    </section>
  );
}

export function UploadsPage({ folder }: Place): VNode {
  useTitle("Uploads");
  return (
    <div class="page narrow">
      <h1>Uploads</h1>
      <Loaded from={useMap(folder)}>
        {(map) => {
          const takers = map.scripts.filter((script) => script.starters.some(({ kind }) => kind === "data_upload"));
          return takers.length > 0 ? takers.map((script) => <Upload key={script.path} map={map} script={script} />) : (
            <Empty title="No node here takes a file"><p>Give a script the line <code>on data_upload</code> and a parameter of the type <code>S3Object</code>.</p></Empty>
          );
        }}
      </Loaded>
    </div>
  );
}
