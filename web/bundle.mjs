// Bundles src/ into the folder that is named, with the licences of the packages that went in.
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { argv } from "node:process";

import { build } from "esbuild";

const outdir = argv[2];
const { metafile } = await build({
  entryPoints: ["src/main.tsx", "src/main.css", "src/icon.svg"],
  loader: { ".svg": "copy" },
  outdir,
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  target: "es2023",
  legalComments: "none",
  metafile: true,
});

const packages = new Set(Object.keys(metafile.inputs).flatMap((input) => input.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []));
const notices = [...packages].sort().map((folder) => {
  const licence = readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
  return `# ${folder.replace("node_modules/", "")}\n\n${readFileSync(`${folder}/${licence}`, "utf8").trim()}\n`;
});
writeFileSync(`${outdir}/licences.txt`, notices.join("\n"));
