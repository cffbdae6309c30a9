import type { Language } from "../types";

export type Writable = Exclude<Language, "dbt">;

/** An asset to follow, and how a query names it, if one can. */
export interface Upstream {
  uri: string;
  sql?: string;
}

interface Template {
  suffix: string;
  comment: string;
  body: (name: string, upstream?: Upstream) => string;
}

const templates: Record<Writable, Template> = {
  duckdb: {
    suffix: ".duckdb.sql",
    comment: "--",
    body: (name, upstream) => `-- materialize ducklake://main/${name}\n\n${upstream?.sql ? `SELECT *\nFROM ${upstream.sql}` : "SELECT 1 AS id"}\n`,
  },
  python3: { suffix: ".py", comment: "#", body: () => '\n\ndef main() -> dict[str, bool]:\n    return {"done": True}\n' },
  bun: { suffix: ".bun.ts", comment: "//", body: () => "\nexport function main(): { done: boolean } {\n  return { done: true };\n}\n" },
  postgresql: { suffix: ".pg.sql", comment: "--", body: () => "-- database datatable://main\n\nSELECT 1 AS id\n" },
  bash: { suffix: ".sh", comment: "#", body: () => '\necho "done"\n' },
};

export const writableLanguages = Object.keys(templates) as Writable[];

export const suffixOf = (language: Writable): string => templates[language].suffix;

export function firstText(language: Writable, name: string, upstream?: Upstream): string {
  const { comment, body } = templates[language];
  return `${comment} pipeline\n${upstream ? `${comment} on ${upstream.uri}\n` : ""}${body(name.toLowerCase().replaceAll("-", "_"), upstream)}`;
}
