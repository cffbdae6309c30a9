// One long poll tells every view that something has happened.

import { get } from "./api";
import type { Changes } from "./types";

export interface Moment {
  position: number;
  deployment: string;
  connected: boolean;
}

const retryAfter = 2000;
// Under a stream the log moves all the time.
const shortestPoll = 100;

const events = new EventTarget();
let moment: Moment = { position: 0, deployment: "", connected: true };

export const now = (): Moment => moment;

export const sleep = (milliseconds: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Resolves once the present moment passes the test, or the signal ends the wait. */
export function until(test: (moment: Moment) => boolean, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const look = (): void => {
      if (!signal.aborted && !test(moment)) return;
      events.removeEventListener("moved", look);
      signal.removeEventListener("abort", look);
      resolve();
    };
    events.addEventListener("moved", look);
    signal.addEventListener("abort", look);
    look();
  });
}

function move(next: Moment): void {
  moment = next;
  events.dispatchEvent(new Event("moved"));
}

async function poll(wait: string, signal: AbortSignal): Promise<void> {
  const { position, deployment } = await get<Changes>("/changes", { after: moment.position, wait, runs: false }, signal);
  move({ position, deployment, connected: true });
}

async function keepPolling(signal: AbortSignal): Promise<void> {
  const stopped = (): boolean => signal.aborted;
  while (!stopped()) {
    try {
      await poll(moment.connected ? "25s" : "0s", signal);
      await sleep(shortestPoll);
    } catch {
      if (stopped()) return;
      move({ ...moment, connected: false });
      await sleep(retryAfter);
    }
  }
}

/** Follows the log until the signal ends. A hidden tab gives its connection up, because a browser has only six for a server. */
export async function follow(signal: AbortSignal): Promise<void> {
  await poll("0s", signal);
  let visible = new AbortController();
  const resume = (): void => {
    visible.abort();
    visible = new AbortController();
    if (!document.hidden) void keepPolling(AbortSignal.any([signal, visible.signal]));
  };
  document.addEventListener("visibilitychange", resume, { signal });
  resume();
}
