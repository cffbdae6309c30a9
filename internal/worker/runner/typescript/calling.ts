// Turns JSON arguments into a call of main, and what main returns into JSON.

import { ScriptFault } from "./failure.ts";

/** A parameter of main, with its type as the author wrote it. */
export interface Param {
  name: string;
  type?: string;
}

/** Calls main with its arguments in order, and runs what it returns to the end. */
export async function call(
  main: (...args: unknown[]) => unknown,
  params: Param[],
  given: Record<string, unknown>,
): Promise<unknown> {
  const result = await main(...params.map((param) => argument(param, given)));
  const kind = Object.prototype.toString.call(result);
  if (kind === "[object Generator]" || kind === "[object AsyncGenerator]") {
    return Array.fromAsync(result as AsyncIterable<unknown>);
  }
  return result;
}

function argument(param: Param, given: Record<string, unknown>): unknown {
  const value = Object.hasOwn(given, param.name) ? given[param.name] : undefined;
  if (!isDate(param) || (typeof value !== "string" && typeof value !== "number")) {
    return value;
  }
  const date = new Date(value);
  if (Number.isNaN(date.getTime())) {
    throw new ScriptFault(`the argument ${param.name} is not an ISO 8601 date or time`);
  }
  return date;
}

function isDate({ type = "" }: Param): boolean {
  const options = type.split("|").map((option) => option.trim());
  return options.filter((option) => option !== "undefined" && option !== "null").join() === "Date";
}

/** Returns JSON for a result, in which undefined is null and a bigint is text. */
export function encode(result: unknown): string {
  const text = JSON.stringify(result, (_key, value: unknown) =>
    typeof value === "bigint" ? value.toString() : (value ?? null),
  ) as string | undefined;
  return text ?? "null";
}
