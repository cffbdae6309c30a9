import type { VNode } from "preact";

import { shortID } from "../format";
import { links } from "../router";
import type { Run, TestOutcome } from "../types";
import { FixButton, Source } from "../ui/feedback";
import { Status } from "../ui/status";
import { Rows, cellsOf } from "../ui/table";

/** A script's own result may have the same key, so the shape is checked. */
export function testsOf(run: Run): TestOutcome[] {
  const tests = (run.result as { data_tests?: unknown }[] | null | undefined)?.[0]?.data_tests;
  const isOutcome = (test: Partial<TestOutcome> | null): boolean => typeof test?.test === "string" && typeof test.violating === "number" && Array.isArray(test.sample ?? []);
  return Array.isArray(tests) ? (tests as TestOutcome[]).filter(isOutcome) : [];
}

export const TestOutcomes = ({ tests }: { tests: TestOutcome[] }): VNode => (
  <ul class="tests">
    {tests.map(({ test, violating, warn, finding, sample }) => (
      <li class="stack">
        <div class="row wrap">
          <Status state={violating === 0 ? "passed" : warn ? "warned" : "failed"} />
          <code>{test}</code>
          {finding && <span class="muted">found {finding}</span>}
        </div>
        {sample && <Rows cells={cellsOf(sample)} count={false} />}
      </li>
    ))}
  </ul>
);

export function FailureNotice({ run, linked }: { run: Run; linked?: boolean }): VNode | null {
  if (!run.failure) return null;
  const { message, file, line, record, fix, action, stack } = run.failure;
  const failed = testsOf(run).filter((test) => test.violating > 0);
  return (
    <div class="notice bad stack">
      <div class="row wrap spread">
        {file && <Source file={file} line={line} />}
        {linked && <a href={links.run(run.id)}>Run {shortID(run.id)} {run.partition}</a>}
      </div>
      {failed.length > 0 ? <TestOutcomes tests={failed} /> : <p class="prose">{message}</p>}
      {record && <p class="prose">Record: {record}</p>}
      {fix && <p class="prose">Fix: {fix}</p>}
      <FixButton action={action?.kind === "resync" ? { target: run.version?.batch?.trigger, ...action } : action} />
      {stack && <details><summary>Traceback</summary><pre>{stack}</pre></details>}
    </div>
  );
}
