import type { FixAction, Identity, Problem, Scope } from "./types";

export type Query = Record<string, string | number | boolean | undefined>;

/** A request that the server refused. Its status is 0 if no answer came. */
export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
    readonly problems: Problem[] = [],
    readonly action?: FixAction,
  ) {
    super(message);
  }
}

// The server takes the login cookie only with this header, which no other site can send.
const headers = { "Millrace-Page": "1" };
const unreachable = (): Refusal => new Refusal("The server does not answer.", 0);

let identity: Identity = { workspace: "", local: false, open: false, scopes: [] };

export const session = (): Identity => identity;
export const may = (scope: Scope): boolean => identity.scopes.includes(scope);

export function queryString(query: Query): string {
  const pairs = Object.entries(query).flatMap(([name, value]) => (value === undefined || value === "" ? [] : [[name, String(value)]]));
  return pairs.length > 0 ? `?${new URLSearchParams(pairs).toString()}` : "";
}

export const encodePath = (path: string): string => path.split("/").map(encodeURIComponent).join("/");

const exactJSON = JSON as JSON & { rawJSON?: (text: string) => unknown };

/** Keeps every digit of a number, where the browser can, so that a large id is shown and sent back as it is. */
export function parseExactly(text: string): unknown {
  return JSON.parse(text, (_name, value: unknown, context?: { source?: string }) =>
    typeof value === "number" && context?.source && String(value) !== context.source ? (exactJSON.rawJSON?.(context.source) ?? value) : value,
  );
}

function answerOf(status: number, text: string): unknown {
  if (status >= 200 && status < 300) {
    // The slower parser is needed only where a number is long.
    return /(^|[:,[])-?([\d.]{17}|9\d{15})/.test(text) ? parseExactly(text) : JSON.parse(text);
  }
  if (status === 401) dispatchEvent(new Event("signed-out"));
  let body: { error?: string; problems?: Problem[]; action?: FixAction } = {};
  try {
    body = JSON.parse(text) as typeof body;
  } catch {
    // A proxy answers in its own way.
  }
  throw new Refusal(body.error ?? `The server answered with the status ${status}.`, status, body.problems, body.action);
}

async function exchange<T>(method: string, url: string, body?: unknown, signal?: AbortSignal): Promise<T> {
  let response: Response, text: string;
  try {
    response = await fetch(url, { method, headers, signal, body: body === undefined ? undefined : JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw unreachable();
  }
  return answerOf(response.status, text) as T;
}

const inWorkspace = (route: string, query: Query = {}): string => `/api/w/${encodeURIComponent(identity.workspace)}${route}${queryString(query)}`;

export const get = <T>(route: string, query?: Query, signal?: AbortSignal): Promise<T> => exchange("GET", inWorkspace(route, query), undefined, signal);
export const post = <T>(route: string, body: unknown = {}, signal?: AbortSignal): Promise<T> => exchange("POST", inWorkspace(route), body, signal);
export const put = <T>(route: string, body: unknown): Promise<T> => exchange("PUT", inWorkspace(route), body);

export async function identify(): Promise<void> {
  identity = await exchange("GET", "/api/workspace");
}

/** An empty token signs out. */
export const signIn = (token: string): Promise<unknown> => exchange("POST", "/api/login", { token });

/** Stores a file, and gives the object that stands for it. Only XMLHttpRequest reports progress. */
export async function upload(file: File, onProgress: (share: number) => void): Promise<unknown> {
  const request = new XMLHttpRequest();
  request.open("POST", inWorkspace("/uploads", { name: file.name }));
  for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
  request.upload.onprogress = (event) => {
    onProgress(event.total > 0 ? event.loaded / event.total : 1);
  };
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(file);
  });
  if (request.status === 0) throw unreachable();
  return answerOf(request.status, request.responseText);
}
