import type { ComponentChildren, VNode } from "preact";

import { Refusal, post } from "../api";
import { type Loading, useAction } from "../load";
import { links } from "../router";
import type { FixAction, Problem } from "../types";
import { Button } from "./controls";
import { Status } from "./status";

const isScriptFile = (file: string): boolean => /^[fug]\/.*\.(sql|py|ts|sh)$/.test(file);

/** A place in a file, which opens in the editor if it is a script's. */
export function Source({ file, line }: { file: string; line?: number }): VNode {
  const text = line ? `${file}:${line}` : file;
  return isScriptFile(file) ? <a class="mono" href={links.file(file, line)}>{text}</a> : <span class="mono">{text}</span>;
}

const calls: Partial<Record<string, { label: string; call: (target: string) => Promise<unknown> }>> = {
  retry: { label: "Retry", call: (run) => post(`/runs/${run}/retry`) },
  skip: { label: "Skip", call: (run) => post(`/runs/${run}/skip`) },
  resync: { label: "Resync", call: (trigger) => post("/triggers/steer", { trigger, action: "resync" }) },
};

/** Carries out a fix, if the web UI has a call for it and its target is known. */
export function FixButton({ action }: { action?: FixAction }): VNode | null {
  const { busy, error, perform } = useAction();
  const known = action && calls[action.kind];
  const target = action?.target;
  // A call takes no flags, and without them would do more than the fix asks.
  if (!known || !target || action.flags) return null;
  return (
    <div>
      <Button needs="run" disabled={busy} onClick={() => { perform(() => known.call(target)); }}>{known.label}</Button>
      <ErrorNotice error={error} />
    </div>
  );
}

export const Problems = ({ problems }: { problems: Problem[] }): VNode => (
  <ul class="problems">
    {problems.map((problem) => (
      <li>
        <div class="row">
          <Status state={problem.severity} />
          <Source file={problem.file} line={problem.line} />
        </div>
        <p class="prose">{problem.message}</p>
        {problem.fix && <p class="prose muted">Fix: {problem.fix}</p>}
        <FixButton action={problem.action} />
      </li>
    ))}
  </ul>
);

export function ErrorNotice({ error }: { error?: Error }): VNode | null {
  if (!error) return null;
  return (
    <div class="notice bad" role="alert">
      <p class="prose">{error.message}</p>
      {error instanceof Refusal && error.problems.length > 0 && <Problems problems={error.problems} />}
      {error instanceof Refusal && <FixButton action={error.action} />}
    </div>
  );
}

export const Empty = ({ title, children }: { title: string; children?: ComponentChildren }): VNode => (
  <div class="empty">
    <h2>{title}</h2>
    {children}
  </div>
);

export const Waiting = (): VNode => (
  <div class="empty waiting" role="status">
    <Status state="running" label="Loading" />
  </div>
);

/** Shows a value once it is there. The last one stays while the server is away. */
export function Loaded<T>({ from, children }: { from: Loading<T>; children: (value: T) => ComponentChildren }): VNode {
  if (from.value !== undefined) return <>{children(from.value)}</>;
  return from.error ? <ErrorNotice error={from.error} /> : <Waiting />;
}
