import type { FunctionComponent, VNode } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";

import { get, session, signIn } from "./api";
import { AssetsPage } from "./asset/list";
import { AssetPage } from "./asset/page";
import { PartitionsPage } from "./asset/partitions";
import { ConsolePage } from "./console";
import { CreatePage } from "./edit/create";
import { EditPage } from "./edit/page";
import { FoldersPage } from "./folders";
import { GraphPage } from "./graph/page";
import { until } from "./live";
import { asError, useLoad } from "./load";
import { OperationsPage } from "./operations";
import { address, go, home, usePlace, type Place } from "./router";
import { RunPage } from "./runs/detail";
import { RunsPage } from "./runs/list";
import { CascadePage } from "./runs/timeline";
import { switchTheme } from "./theme";
import type { Folder } from "./types";
import { Button } from "./ui/controls";
import { Empty, Loaded, ErrorNotice } from "./ui/feedback";
import { Status } from "./ui/status";
import { UploadsPage } from "./uploads";

/** Each section's first view is the one that its link opens. */
const sections: Record<string, Record<string, FunctionComponent<Place>>> = {
  Graph: { "": GraphPage, edit: EditPage, new: CreatePage },
  Assets: { assets: AssetsPage, asset: AssetPage, partitions: PartitionsPage },
  Runs: { runs: (place) => (place.item ? <RunPage {...place} /> : <RunsPage {...place} />), cascades: CascadePage },
  Uploads: { uploads: UploadsPage },
  Operations: { operations: OperationsPage },
  SQL: { sql: ConsolePage },
};

function Connection(): VNode {
  const [connected, setConnected] = useState(true);
  useEffect(() => {
    const stop = new AbortController();
    void until((moment) => moment.connected !== connected, stop.signal).then(() => {
      if (!stop.signal.aborted) setConnected(!connected);
    });
    return () => {
      stop.abort();
    };
  }, [connected]);
  return <span role="status">{!connected && <Status state="retrying" label="Offline, and trying again" />}</span>;
}

function TopBar({ place: { folder, view }, folders }: { place: Place; folders: Folder[] }): VNode {
  const signOut = (): void => {
    void signIn("").then(() => {
      sessionStorage.clear();
      dispatchEvent(new Event("signed-out"));
    });
  };
  return (
    <header class="top">
      <a class="brand plain" href={home}><img src="/static/icon.svg" alt="" width="22" height="22" />Millrace</a>
      {folder && (
        <>
          <select aria-label="Pipeline" value={folder} onChange={(event) => { go(address("", {}, event.currentTarget.value)); }}>
            {[...new Set([...folders.map((entry) => entry.folder), folder])].map((name) => <option value={name}>{name}</option>)}
          </select>
          <nav class="tabs" aria-label="Views">
            {Object.entries(sections).map(([name, views]) => <a href={address(Object.keys(views)[0] ?? "")} aria-current={Object.hasOwn(views, view) ? "page" : undefined}>{name}</a>)}
          </nav>
        </>
      )}
      <div class="row end">
        <Connection />
        <Button icon="theme" label="Switch between light and dark" onClick={switchTheme} />
        {!session().open && <Button onClick={signOut}>Sign out</Button>}
      </div>
    </header>
  );
}

function View({ place }: { place: Place }): VNode {
  const [thrown] = useErrorBoundary((error) => {
    reportError(error);
  }) as [unknown, unknown];
  const Page = Object.values(sections).find((views) => Object.hasOwn(views, place.view))?.[place.view];
  if (thrown) return <ErrorNotice error={new Error(`This view could not be shown: ${asError(thrown).message}`)} />;
  return Page ? <Page {...place} /> : <Empty title="There is no such page"><p>Go to <a href={address("")}>the graph</a>.</p></Empty>;
}

export function Shell(): VNode {
  const place = usePlace();
  const folders = useLoad((signal) => get<Folder[]>("/pipelines", {}, signal), [], "deploys");
  return (
    <>
      <TopBar place={place} folders={folders.value ?? []} />
      <main key={location.pathname}>{place.folder ? <View place={place} /> : <Loaded from={folders}>{(list) => <FoldersPage folders={list} />}</Loaded>}</main>
    </>
  );
}
