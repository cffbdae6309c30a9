#!/usr/bin/env bash
# Runs the shop pipeline three times against its bundled API, in a scratch copy.
# An argument names the folder of another build of millrace.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
PATH="${1:-$here/../../bin}:$PATH"
unset MILLRACE_SERVER MILLRACE_CONFIG
export no_proxy="127.0.0.1${no_proxy:+,$no_proxy}"

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cp -R "$here/f" "$here/millrace.yaml" "$scratch"
cd "$scratch"

# The API lives as long as this script holds its input open.
mkfifo lifeline url
python3 "$here/api.py" <lifeline >url &
exec 3>lifeline
read -r SHOP_API_URL <url
export SHOP_API_URL

heading() { printf '\n== %s\n' "$1"; }
revenue() {
	echo
	millrace query "FROM revenue ORDER BY country"
}

heading "The pipeline"
millrace pipeline show shop

heading "First run: everything is loaded"
millrace pipeline run shop
revenue

heading "Second run, after a day of trade: only what is new is loaded"
python3 -c 'import sys, urllib.request; urllib.request.urlopen(sys.argv[1], b"")' "$SHOP_API_URL/next-day"
millrace pipeline run shop
revenue

heading "Third run, with nothing new: no loader starts"
millrace pipeline run shop
