#!/usr/bin/env bash
# Lints and type-checks the repository's Python and TypeScript, tests aside.
# The pinned linters are installed under .tools/ on first use.
set -euo pipefail
cd "$(dirname "$0")/.."

python_packages=(ruff==0.17.8 mypy==2.5.0 wmill==1.850.0)
npm_packages=(eslint@10.17.0 @eslint/js@10.0.1 typescript-eslint@8.77.0 typescript@6.0.3 @types/bun@1.4.5 windmill-client@1.818.0)
python_tools=.tools/lint-python
npm_tools=.tools/lint-typescript

# Tracked and new files that match a pattern, each ended by a NUL.
sources() {
  git ls-files -z --cached --others --exclude-standard -- "$1" ':!test/' ':!*/testdata/*' |
    while IFS= read -r -d '' file; do
      if [[ -f $file ]]; then printf '%s\0' "$file"; fi
    done
}

# Runs an install into a folder, unless the folder already holds those packages.
install_once() {
  local dir=$1 install=$2
  shift 2
  if [[ $(cat "$dir/installed" 2>/dev/null) != "$*" ]]; then
    echo "Installing $*" >&2
    rm -rf "$dir"
    mkdir -p "$dir"
    "$install" "$@"
    echo "$*" >"$dir/installed"
  fi
}

pip_install() { python3 -m venv "$python_tools" && "$python_tools/bin/pip" install --quiet "$@"; }
npm_install() { npm install --prefix "$npm_tools" --no-package-lock --no-audit --no-fund --loglevel=error "$@"; }

lint_python() {
  install_once "$python_tools" pip_install "${python_packages[@]}"
  sources '*.py' | xargs -0 "$python_tools/bin/ruff" check --quiet
  sources '*.py' | xargs -0 "$python_tools/bin/ruff" format --diff --quiet
  # Scripts in different workspaces may share a module name, so each folder is checked apart.
  sources '*.py' | xargs -0 -n1 dirname | sort -u | while IFS= read -r dir; do
    "$python_tools/bin/mypy" --no-error-summary "$dir"/*.py
  done
}

lint_typescript() {
  install_once "$npm_tools" npm_install "${npm_packages[@]}"
  "$npm_tools/node_modules/.bin/tsc"
  scripts/bundle-web.sh --check
  "$npm_tools/node_modules/.bin/tsc" --project web
  { sources '*.ts' && sources '*.tsx'; } | xargs -0 "$npm_tools/node_modules/.bin/eslint" --max-warnings 0
}

lint_python
lint_typescript
