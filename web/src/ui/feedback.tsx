import type { ComponentChildren, VNode } from "preact";

import { Refusal } from "../api";
import type { Loading } from "../load";
import { links } from "../router";
import type { Problem } from "../types";
import { Status } from "./status";

const isScriptFile = (file: string): boolean => /^[fug]\/.*\.(sql|py|ts|sh)$/.test(file);

/** A place in a file, which opens in the editor if it is a script's. */
export function Source({ file, line }: { file: string; line?: number }): VNode {
  const text = line ? `${file}:${line}` : file;
  return isScriptFile(file) ? <a class="mono" href={links.file(file, line)}>{text}</a> : <span class="mono">{text}</span>;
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
      </li>
    ))}
  </ul>
);

export function Trouble({ error }: { error?: Error }): VNode | null {
  if (!error) return null;
  return (
    <div class="notice bad" role="alert">
      <p class="prose">{error.message}</p>
      {error instanceof Refusal && error.problems.length > 0 && <Problems problems={error.problems} />}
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
  return from.error ? <Trouble error={from.error} /> : <Waiting />;
}
