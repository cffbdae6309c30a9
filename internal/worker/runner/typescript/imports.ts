// Teaches Bun the imports that Windmill scripts use: versioned packages, npm: prefixes and workspace paths.

import { dirname, join } from "node:path";

const versionedPackage = /^((?:@[\w.-]+\/)?\w[\w.-]*)@[^/]+/;

/** Installs the resolver for the files that the worker has copied under a root. */
export function resolveImports(root: string, files: string[]): void {
  const known = new Set(files.map((file) => join(root, file)));

  const script = (path: string): Bun.OnResolveResult | undefined => {
    const stem = path.replace(/\.[tj]s$/, "");
    const candidates = [path, `${stem}.ts`, `${stem}.bun.ts`, `${stem}.js`, `${stem}/index.ts`];
    const found = candidates.find((candidate) => known.has(candidate));
    return found === undefined ? undefined : { path: found, namespace: "file" };
  };
  // The installer has already honoured the version.
  const installed = (specifier: string): Bun.OnResolveResult => ({
    path: Bun.resolveSync(specifier.replace(versionedPackage, "$1"), root),
    namespace: "file",
  });

  Bun.plugin({
    name: "millrace",
    setup(build) {
      build.onResolve({ filter: /./, namespace: "npm" }, ({ path }) => installed(path));
      build.onResolve({ filter: versionedPackage }, ({ path }) => installed(path));
      build.onResolve({ filter: /^[./]/ }, ({ path, importer }) => {
        return known.has(importer) ? script(join(path.startsWith("/") ? root : dirname(importer), path)) : undefined;
      });
    },
  });
}
