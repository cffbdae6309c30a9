#!/usr/bin/env bash
# Prints the licences of all that the programs hold. It fails if a module has none.
set -euo pipefail
cd "$(dirname "$0")/.."

heading() { printf '\n\n======== %s ========\n\n' "$1"; }

echo "Millrace holds the work of others, under the licences below."

heading "Go's standard library"
root="$(go env GOROOT)"
# Homebrew keeps it one folder up.
cat "$root/LICENSE" 2>/dev/null || cat "$root/../LICENSE"

modules="$(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/... | sort -u)"
while read -r module version dir; do
	heading "$module $version"
	licences="$(find "$dir" -maxdepth 1 -type f \( -iname '*licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' -o -iname 'e[dp]l-v*' \) ! -name '*.go' | sort)"
	if [ -z "$licences" ]; then
		echo "$module has no licence file" >&2
		exit 1
	fi
	while read -r file; do cat "$file"; done <<<"$licences"
done <<<"$modules"

heading "DuckDB and its extensions"
cat <<'TEXT'
DuckDB and its extensions ducklake, sqlite_scanner, postgres_scanner, mysql_scanner, httpfs and excel are
copyright Stichting DuckDB Foundation, under the MIT licence, whose text is given above for
github.com/duckdb/duckdb-go-bindings. They are included as their makers built them. The libraries
that they hold are listed, with their licences, in the third_party folder and the vcpkg.json of each
one's source at https://github.com/duckdb. mysql_scanner holds MariaDB Connector/C, which is under
the GNU LGPL 2.1. It is a file of its own, which may be replaced or removed.
TEXT

heading "The pages"
cat internal/httpapi/web/bundle/licences.txt
