#!/usr/bin/env bash
# Unpacks a release archive elsewhere, checks its sums, and runs the starter pipeline from it through a link.
# The home folder and PATH are empty and downloads have no way out, so nothing can be installed.
# Usage: try-archive.sh ARCHIVE
set -euo pipefail

check() { if command -v sha256sum >/dev/null; then sha256sum --check --quiet "$1"; else shasum -a 256 --check --quiet "$1"; fi; }

(cd "$(dirname "$1")" && check "$(basename "$1").sha256")
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/home" "$scratch/links"
tar -C "$scratch" -xzf "$1"
cd "$scratch"/millrace-*
check SHA256SUMS
ls -1 . completions
ln -s "$PWD/bin/millrace" "$scratch/links/"

cd "$scratch/home"
millrace() { env -i HOME="$PWD" PATH="$scratch/links" HTTPS_PROXY=http://127.0.0.1:1 millrace "$@"; }
millrace --version
millrace init first
millrace -C first pipeline run starter
millrace -C first query --csv "SELECT count(*) > 0 AS loaded FROM daily_sales" | grep -x true
