// Runs one script for a Millrace worker. The process is started ahead of need,
// waits for its job on one pipe, and reports the outcome on another.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { call, encode, type Param } from "./calling.ts";
import { type Call, calls, longInteger, parseExactly, restoreRows } from "./events.ts";
import { describe, type Failure, ScriptFault } from "./failure.ts";
import { resolveImports } from "./imports.ts";
import { unbufferStreams } from "./streams.ts";

const jobPipe = 3;
const reportPipe = 4;

interface Job {
  root: string;
  file: string;
  files: string[];
  params: Param[] | null;
  args: Record<string, unknown> | null;
  env: Record<string, string>;
  fetches_calls: boolean;
  has_records: boolean;
  exact_integers: boolean;
  preprocessor_params: Param[] | null;
}

type Callable = (...args: unknown[]) => unknown;

interface Client {
  setClient(): void;
}

const exit = process.exit.bind(process);

/** Imports windmill-client before the job is known, if the environment holds it. */
async function preloadClient(): Promise<Client | undefined> {
  try {
    const client = (await import(Bun.resolveSync("windmill-client", process.cwd()))) as Partial<Client>;
    return client.setClient ? (client as Client) : undefined;
  } catch {
    // If it is installed but broken, the script's own import says so.
    return undefined;
  }
}

async function execute(job: Job): Promise<string> {
  const { main, preprocessor } = (await import(join(job.root, job.file))) as Record<string, unknown>;
  if (typeof main !== "function") {
    throw new ScriptFault("the script exports no function named main", "add `export async function main() {}`");
  }
  let returned: unknown;
  for await (const next of job.fetches_calls ? calls(job.env, job.exact_integers) : [{ args: job.args ?? {} }]) {
    if (job.has_records) {
      restoreRows(next.args);
    }
    returned = await call(main as Callable, job.params ?? [], await preprocess(preprocessor as Callable, job, next));
  }
  return encode(returned);
}

async function preprocess(preprocessor: Callable, job: Job, { args, event }: Call): Promise<Call["args"]> {
  if (event === undefined) {
    return args;
  }
  const processed = (await call(preprocessor, job.preprocessor_params ?? [], event)) ?? {};
  if (typeof processed !== "object" || Array.isArray(processed)) {
    throw new ScriptFault("the preprocessor did not return an object of arguments", "return one such as { id: event.id }");
  }
  return { ...args, ...processed };
}

/** Settles on the first of the ways in which a script can end. */
function outcome(job: Job): Promise<string> {
  return new Promise((settle) => {
    const failed = (failure: Failure): string => JSON.stringify({ failure });
    const fail = (error: unknown): void => {
      settle(failed(describe(error, job.root)));
    };
    process.on("uncaughtException", fail);
    process.on("unhandledRejection", fail);
    process.on("beforeExit", () => {
      settle(failed({ message: "main waits for a promise that nothing is left to settle" }));
    });
    process.exit = (code) => {
      report(
        failed({
          ...describe(new Error("process.exit was called"), job.root),
          message: `the script called process.exit(${String(code ?? "")}) before main returned`,
          fix: "return from main to succeed, or throw an error to fail",
        }),
      );
      return exit(code);
    };
    execute(job).then((result) => {
      settle(`{"result":${result}}`);
    }, fail);
  });
}

function report(line: string): void {
  writeFileSync(reportPipe, line + "\n");
}

async function serve(): Promise<void> {
  unbufferStreams();
  const client = await preloadClient();
  const text = readFileSync(jobPipe, "utf8");
  // A process that is no longer needed gets an empty job.
  if (text !== "") {
    let job = JSON.parse(text) as Job;
    if (job.exact_integers && longInteger.test(text)) {
      job = parseExactly(text) as Job;
    }
    Object.assign(process.env, job.env);
    // The client read its address and token when it was imported; this has it read them again.
    client?.setClient();
    resolveImports(job.root, job.files);
    report(await outcome(job));
  }
  exit(0);
}

void serve();
