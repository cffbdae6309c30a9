#!/usr/bin/env bash
# Bundles the pages in web/ into internal/httpapi/web/bundle/. With --check, it only fails if the bundle is not what they make.
set -euo pipefail
cd "$(dirname "$0")/../web"
bundle=../internal/httpapi/web/bundle

if [[ ! node_modules/.package-lock.json -nt package-lock.json ]]; then
	npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2
fi
fresh="$(mktemp -d)"
trap 'rm -rf "$fresh"' EXIT
node bundle.mjs "$fresh"

if [[ ${1:-} != --check ]]; then
	rm -rf "$bundle"
	mkdir "$bundle"
	cp "$fresh"/* "$bundle"
elif ! diff --recursive --brief "$bundle" "$fresh" >&2; then
	echo "internal/httpapi/web/bundle does not match web/src. Run: make web" >&2
	exit 1
fi
