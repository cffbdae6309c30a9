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
}

// A script may replace the global one.
const send = fetch;

/** Yields each call. Asking for the next tells the worker that the last has returned. */
export async function* calls(env: Record<string, string>): AsyncGenerator<Call> {
  for (;;) {
    const response = await send(`${env.BASE_INTERNAL_URL ?? ""}/millrace/next_call`, {
      method: "POST",
      headers: { Authorization: `Bearer ${env.WM_TOKEN ?? ""}` },
    });
    if (!response.ok) {
      throw new Error((await response.text()).trim());
    }
    const call = (await response.json()) as Call | null;
    if (call === null) {
      return;
    }
    yield call;
  }
}

/** Gives each row of trigger_events its payload as bytes, which JSON cannot carry. */
export function restoreBytes(args: Args): void {
  for (const row of (args.trigger_events ?? []) as Row[]) {
    if (typeof row.payload_bytes === "string") {
      row.payload_bytes = Buffer.from(row.payload_bytes, "base64");
    } else if (row.payload !== null) {
      row.payload_bytes = Buffer.from(row.payload);
    }
  }
}
