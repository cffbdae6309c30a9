// Describes what a script threw in terms of the author's own files.

import { existsSync, readFileSync } from "node:fs";

/** The fields of the worker's jobs.Failure that a script's process can know. */
export interface Failure {
  message: string;
  file?: string;
  line?: number;
  fix?: string | undefined;
  stack?: string;
  permanent?: boolean;
}

/** A fault that the runner itself finds, and that no retry can mend. */
export class ScriptFault extends Error {
  readonly fix: string | undefined;

  constructor(message: string, fix?: string) {
    super(message);
    this.fix = fix;
  }
}

const maxCauses = 5;

/** Returns the cause, the deepest line under the root, and the stack. */
export function describe(thrown: unknown, root: string): Failure {
  const prefix = root + "/";
  const relative = (text: string): string => text.replaceAll(prefix, "");
  const first: unknown = thrown instanceof AggregateError ? thrown.errors[0] : thrown;
  if (first instanceof BuildMessage || first instanceof ResolveMessage) {
    const isSyntax = first instanceof BuildMessage;
    const position = isSyntax ? first.position : locateImport(first);
    return {
      message: `${isSyntax ? "SyntaxError" : "ImportError"}: ${relative(first.message)}`,
      ...(position?.file.startsWith(prefix) && { file: relative(position.file), line: position.line }),
      permanent: isSyntax,
    };
  }
  if (thrown instanceof ScriptFault) {
    return { message: thrown.message, fix: thrown.fix, permanent: true };
  }
  if (!(thrown instanceof Error)) {
    return { message: `the script threw ${Bun.inspect(thrown)}` };
  }

  const deepest = frames(thrown).find((frame) => frame.includes(prefix));
  const [, file, line] = /^(.+?):(\d+)(?::\d+)?\)?$/.exec(deepest?.slice(deepest.indexOf(prefix)) ?? "") ?? [];
  return {
    message: relative(headline(thrown)),
    ...(file && { file: relative(file), line: Number(line) }),
    stack: relative(stack(thrown, maxCauses)),
  };
}

/** Finds the line of an import that failed, which Bun gives only when it bundles. */
function locateImport({ referrer, specifier }: ResolveMessage): { file: string; line: number } | undefined {
  if (!existsSync(referrer)) {
    return undefined;
  }
  const lines = readFileSync(referrer, "utf8").split("\n");
  const index = lines.findIndex((line) => line.includes(`"${specifier}"`) || line.includes(`'${specifier}'`));
  return { file: referrer, line: index + 1 };
}

function headline(error: Error): string {
  // windmill-client keeps the server's explanation out of the message.
  const { body } = error as { body?: unknown };
  const detail = error.name === "ApiError" && typeof body === "string" ? body.trim() : "";
  return [error.name, error.message, error.message.includes(detail) ? "" : detail].filter(Boolean).join(": ");
}

/** Returns the frames of an error, deepest first, without those of the runner and the runtime. */
function frames(error: Error): string[] {
  const lines = (error.stack ?? "").split("\n");
  return lines.filter((line) => /^\s+at .*\//.test(line) && !line.includes(import.meta.dir + "/"));
}

function stack(error: Error, causes: number): string {
  const lines = [headline(error), ...frames(error)];
  if (error.cause instanceof Error && causes > 0) {
    lines.push("caused by " + stack(error.cause, causes - 1));
  }
  return lines.join("\n");
}
