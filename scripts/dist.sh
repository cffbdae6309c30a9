#!/usr/bin/env bash
# Builds the release archive for this system, and its checksum, into a folder.
# Usage: dist.sh VERSION DIR [PROGRAMS]   PROGRAMS is a folder of programs that are built already.
set -euo pipefail
if [[ $# -lt 2 || ! $1 =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]]; then
	echo "usage: dist.sh VERSION DIR [PROGRAMS], with a version such as 1.2.0 or 1.2.0-rc.1" >&2
	exit 2
fi
version=$1 out="$(mkdir -p "$2" && cd "$2" && pwd)" programs="${3:+$(cd "$3" && pwd)}"
cd "$(dirname "$0")/.."

checksums() { if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi; }

name="millrace-$version-$(go env GOOS)-$(go env GOARCH)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
top="$scratch/$name"
umask 022
mkdir -p "$top/bin/extensions" "$top/completions"

if [ -n "$programs" ]; then
	cp "$programs"/{millrace,dispatcher,worker} "$top/bin/"
else
	go build -ldflags "-s -w -X github.com/millrace/millrace/internal/config/version.release=$version" -o "$top/bin/" ./cmd/...
fi
extensions="$(go run ./scripts/parts extensions)"
while read -r file; do install -m 644 "$file" "$top/bin/extensions/"; done <<<"$extensions"
for shell in bash zsh fish; do "$top/bin/millrace" completion "$shell" >"$top/completions/millrace.$shell"; done
scripts/notices.sh >"$top/THIRD_PARTY_NOTICES"
cp -R LICENSE NOTICE README.md CONTRIBUTING.md docs "$top/"
echo "$version" >"$top/VERSION"

cd "$top"
find . -type f | sort | while read -r file; do checksums "$file"; done >"$scratch/SHA256SUMS"
mv "$scratch/SHA256SUMS" .
# The first variable keeps macOS from adding a file of attributes for each.
COPYFILE_DISABLE=1 tar -C "$scratch" -cf - "$name" | gzip "-${COMPRESSION:-6}" >"$out/$name.tar.gz"
cd "$out"
checksums "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$out/$name.tar.gz"
