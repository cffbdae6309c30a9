import { useEffect, useState } from "preact/hooks";

import { Refusal } from "./api";
import { now, sleep, until } from "./live";

/** When to load again: never, after a deploy, after any event, or else also every so many milliseconds. */
export type Refresh = "never" | "deploys" | "events" | number;

export interface Loading<T> {
  value?: T;
  error?: Error;
  reload: () => void;
}

const shortestRest = 150;
const retryAfter = 3000;

export const asError = (thrown: unknown): Error => (thrown instanceof Error ? thrown : new Error(String(thrown)));

const mayPass = (error: Error): boolean => error instanceof Refusal && (error.status === 0 || error.status >= 500);

/** Loads a value, and keeps it current. It starts afresh when the key changes. */
export function useLoad<T>(load: (signal: AbortSignal) => Promise<T>, key: unknown[], refresh: Refresh = "never"): Loading<T> {
  const id = JSON.stringify(key);
  const [state, setState] = useState<{ id: string; value?: T; error?: Error }>({ id });
  const [turn, setTurn] = useState(0);
  useEffect(() => {
    const stop = new AbortController();
    const stopped = (): boolean => stop.signal.aborted;
    void (async () => {
      while (!stopped()) {
        const [seen, began] = [now(), performance.now()];
        let patience = typeof refresh === "number" ? refresh : undefined;
        try {
          const value = await load(stop.signal);
          if (!stopped()) setState({ id, value });
        } catch (thrown) {
          const error = asError(thrown);
          if (!stopped()) setState((last) => ({ id, value: last.id === id && mayPass(error) ? last.value : undefined, error }));
          if (mayPass(error)) patience = retryAfter;
        }
        // Resting for longer than a load took keeps a page from being most of a busy server's work.
        await sleep(Math.max(shortestRest, 2 * (performance.now() - began)));
        await until(
          (moment) => refresh !== "never" && (refresh === "deploys" ? moment.deployment !== seen.deployment : moment.position !== seen.position),
          patience === undefined ? stop.signal : AbortSignal.any([stop.signal, AbortSignal.timeout(patience)]),
        );
      }
    })();
    return () => {
      stop.abort();
    };
  }, [id, turn, refresh]);
  const reload = (): void => {
    setTurn((last) => last + 1);
  };
  return state.id === id ? { value: state.value, error: state.error, reload } : { reload };
}

export interface Action {
  busy: boolean;
  error?: Error;
  perform: (work: () => Promise<unknown>) => void;
}

/** Tracks something that the user asked for. */
export function useAction(): Action {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const perform = (work: () => Promise<unknown>): void => {
    setState({ busy: true });
    work().then(
      () => {
        setState({ busy: false });
      },
      (thrown: unknown) => {
        setState({ busy: false, error: asError(thrown) });
      },
    );
  };
  return { ...state, perform };
}

/** The time, renewed so often. */
export function useClock(every: number): number {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => {
      tick(Date.now());
    }, every);
    return () => {
      clearInterval(timer);
    };
  }, [every]);
  return Date.now();
}
