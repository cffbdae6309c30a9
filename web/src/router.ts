// A folder's graph is at /pipeline/<folder>, and its other views are under /pipeline/<folder>/-/.

import { useEffect, useState } from "preact/hooks";

import { encodePath, queryString, type Query } from "./api";

export interface Place {
  folder: string;
  view: string;
  /** The rest of the path, such as a run's id. */
  item: string;
  query: URLSearchParams;
}

export const home = "/pipeline/";

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function here(): Place {
  const parts = location.pathname.slice(home.length).split("/").filter(Boolean).map(decode);
  const split = parts.includes("-") ? parts.indexOf("-") : parts.length;
  return { folder: parts.slice(0, split).join("/"), view: parts[split + 1] ?? "", item: parts.slice(split + 2).join("/"), query: new URLSearchParams(location.search) };
}

export const address = (view: string, query: Query = {}, folder = here().folder): string =>
  home + [encodePath(folder), view && `-/${view}`].filter(Boolean).join("/") + queryString(query);

/** The folder of a script or a file, as an address names it. */
export const folderOf = (path: string): string => path.split("/").slice(0, 2).join("/").replace(/^f\//, "");

/** The path that a folder's scripts start with. */
export const pathOf = (folder: string): string => (/^[fug]\//.test(folder) ? folder : `f/${folder}`);

const nearest = (path: string): string => (path.startsWith(`${pathOf(here().folder)}/`) || !/^[fug]\//.test(path) ? here().folder : folderOf(path));

export const links = {
  node: (script: string): string => address("", { node: script }, nearest(script)),
  asset: (uri: string, tab?: string): string => address("asset", { uri, tab }),
  run: (id: string): string => address(`runs/${encodeURIComponent(id)}`),
  cascade: (id: number): string => address(`cascades/${id}`),
  file: (file: string, line?: number): string => address("edit", { file, line: line === 0 ? undefined : line }, nearest(file)),
};

/** The present address with some of its query changed. */
export const withQuery = (query: Query): string => location.pathname + queryString({ ...Object.fromEntries(here().query), ...query });

export function go(url: string, replace = false): void {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new Event("popstate"));
}

function followLink(event: MouseEvent): void {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const url = link?.getAttribute("href");
  if (!url?.startsWith(home) || event.defaultPrevented || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(url, url === location.pathname + location.search);
}

export function usePlace(): Place {
  const [place, setPlace] = useState(here);
  useEffect(() => {
    const stop = new AbortController();
    const look = (): void => {
      setPlace(here());
    };
    addEventListener("popstate", look, stop);
    addEventListener("click", followLink, stop);
    return () => {
      stop.abort();
    };
  }, []);
  return place;
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = [title, here().folder, "Millrace"].filter(Boolean).join(" · ");
  }, [title, here().folder]);
}
