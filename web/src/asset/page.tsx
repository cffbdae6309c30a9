import type { VNode } from "preact";

import { get, post } from "../api";
import { assetName, lastPart, shortID } from "../format";
import { useLoad } from "../load";
import { address, links, useTitle, type Place } from "../router";
import { TestOutcomes, testsOf } from "../runs/outcome";
import type { Asset, Cells } from "../types";
import { Button, LinkButton, Tabs, When } from "../ui/controls";
import { Empty, Loaded, Source } from "../ui/feedback";
import { Status } from "../ui/status";
import { Rows } from "../ui/table";
import { Lineage, Schema } from "./columns";
import { Measures } from "./measures";
import { Partitions } from "./partitions";
import { Snapshots } from "./snapshots";

const previewRows = 100;

const Unmade = (): VNode => <Empty title="The table has not been made"><p>Run its script from <a href={address("")}>the graph</a>.</p></Empty>;

function Preview({ sql }: { sql: string }): VNode {
  const rows = useLoad((signal) => post<Cells>("/query", { sql: `FROM ${sql} LIMIT ${previewRows + 1}`, limit: previewRows, format: "cells" }, signal), [sql]);
  return (
    <>
      <Loaded from={rows}>{(cells) => <Rows cells={cells} />}</Loaded>
      <div><Button icon="retry" onClick={rows.reload}>Refresh</Button></div>
    </>
  );
}

function Tests({ asset: { tests, tested_by: run, deferred_tested_by: deferred } }: { asset: Asset }): VNode {
  if (tests.length === 0) return <Empty title="It has no tests"><p>A line such as <code>data_test unique id</code> in its script keeps bad rows out.</p></Empty>;
  const outcomes = [run, deferred].flatMap((tested) => (tested ? testsOf(tested) : []));
  return (
    <>
      {run && (
        <p class="muted">
          Tested <When time={run.finished_at} /> by <a class="mono" href={links.run(run.id)}>{shortID(run.id)}</a>{run.partition && `, on ${run.partition}`}.{" "}
          {run.failure?.file && <>Its rows were not published. See <Source file={run.failure.file} line={run.failure.line} />.</>}
        </p>
      )}
      {deferred && (
        <p class="muted">Its deferred tests ran <When time={deferred.finished_at} /> in <a class="mono" href={links.run(deferred.id)}>{shortID(deferred.id)}</a>.</p>
      )}
      <div class="box stack">
        <TestOutcomes tests={outcomes} />
        {tests.filter((name) => !outcomes.some(({ test }) => test === name)).map((name) => <div class="row"><Status state="not run" /><code>{name}</code></div>)}
      </div>
    </>
  );
}

const Scripts = ({ role, paths }: { role: string; paths: string[] }): VNode | null =>
  paths.length === 0 ? null : <span>{role} {paths.map((path, i) => <>{i > 0 && ", "}<a href={links.node(path)}>{lastPart(path)}</a></>)}</span>;

function Sections({ asset, query }: { asset: Asset; query: URLSearchParams }): VNode {
  const { sql, partitioned } = asset;
  const inLake = asset.asset.startsWith("ducklake://");
  const sections: Record<string, VNode | false | undefined | ""> = {
    preview: sql && (inLake && !asset.exists ? <Unmade /> : <Preview sql={sql} />),
    schema: (inLake || asset.columns.length > 0) && <Schema asset={asset} />,
    lineage: <Lineage asset={asset} />,
    tests: (inLake || asset.tests.length > 0) && <Tests asset={asset} />,
    snapshots: inLake && sql && (asset.exists ? <Snapshots uri={asset.asset} table={sql} /> : <Unmade />),
    measures: inLake && <Measures asset={asset} query={query} />,
    partitions: partitioned && <Partitions script={partitioned} query={query} />,
  };
  const tabs = Object.keys(sections).filter((tab) => sections[tab]);
  const chosen = tabs.find((tab) => tab === query.get("tab")) ?? (partitioned && !sql ? "partitions" : (tabs[0] ?? ""));
  return (
    <div class="page">
      <header class="row wrap spread">
        <h1>{assetName(asset.asset)}</h1>
        <div class="row">
          {sql && <LinkButton href={address("sql", { q: `FROM ${sql}` })}>Query</LinkButton>}
          <LinkButton icon="plus" href={address("new", { after: asset.asset })}>Add downstream</LinkButton>
        </div>
      </header>
      <p class="row wrap apart muted">
        <code>{asset.asset}</code>
        <Scripts role="Made by" paths={asset.producers} />
        <Scripts role="Used by" paths={asset.consumers} />
      </p>
      <Tabs tabs={tabs} chosen={chosen} />
      <div key={chosen} class="stack">{sections[chosen]}</div>
    </div>
  );
}

export function AssetPage({ query }: Place): VNode {
  const uri = query.get("uri") ?? "";
  useTitle(assetName(uri));
  return <Loaded from={useLoad((signal) => get<Asset>("/assets", { uri }, signal), [uri], "events")}>{(asset) => <Sections key={uri} asset={asset} query={query} />}</Loaded>;
}
