import { createRequire } from "node:module";

// scripts/lint-languages.sh installs the plugins there.
const require = createRequire(new URL(".tools/lint-typescript/", import.meta.url));
const js = require("@eslint/js");
const ts = require("typescript-eslint");

export default [
  js.configs.recommended,
  ...ts.configs.strictTypeChecked,
  {
    languageOptions: { parserOptions: { project: true, tsconfigRootDir: import.meta.dirname } },
    rules: { "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }] },
  },
];
