// Fetches the calls of a run that takes a trigger's records one at a time.

type Args = Record<string, unknown>;

/** The arguments of main, and those of the preprocessor if it comes first. */
export interface Call {
  args: Args;
  event?: Args;
}

interface Row {
  payload: string | null;
  payload_bytes: unknown;
  fault?: string;
}

// A script may replace the global one.
const send = fetch;

/** Finds what may be an integer beyond 2^53. JSON without one is quicker parsed as usual. */
export const longInteger = /\d{16}/;

/** Parses JSON, and gives a bigint for each integer that a number might round. */
export function parseExactly(text: string): unknown {
  return JSON.parse(text, (_key, value: unknown, context?: { source?: string }) => {
    const source = context?.source ?? "";
    return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
  });
}

/** Yields each call. Asking for the next tells the worker that the last has returned. */
export async function* calls(env: Record<string, string>, exact: boolean): AsyncGenerator<Call> {
  for (;;) {
    const response = await send(`${env.BASE_INTERNAL_URL ?? ""}/millrace/next_call`, {
      method: "POST",
      headers: { Authorization: `Bearer ${env.WM_TOKEN ?? ""}` },
    });
    if (!response.ok) {
      throw new Error((await response.text()).trim());
    }
    const text = await response.text();
    const call = (exact && longInteger.test(text) ? parseExactly(text) : JSON.parse(text)) as Call | null;
    if (call === null) {
      return;
    }
    yield call;
  }
}

/** Gives each row of trigger_events what JSON cannot carry: its bytes, and its fault. */
export function restoreRows(args: Args): void {
  for (const row of (args.trigger_events ?? []) as Row[]) {
    if (typeof row.payload_bytes === "string") {
      row.payload_bytes = Buffer.from(row.payload_bytes, "base64");
    } else if (row.payload !== null) {
      row.payload_bytes = Buffer.from(row.payload);
    }
    const { fault } = row;
    if (fault !== undefined) {
      delete row.fault;
      const get = () => {
        throw new Error(fault);
      };
      for (const column of row.payload === null ? ["payload", "value"] : ["value"]) {
        Object.defineProperty(row, column, { get });
      }
    }
  }
}
