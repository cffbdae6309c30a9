#!/usr/bin/env bash
# The Dockerfile's steps, in a script so that they can be tested without a container engine.
#   fill-image.sh programs DIR   build the three programs into DIR/bin
#   fill-image.sh parts DIR      put uv, Bun and DuckDB's extensions beside them, and the licences in DIR
#   fill-image.sh system         turn this Debian system into the image's base; run it only in an image
set -euo pipefail

case "${1:-} $#" in
"programs 2" | "parts 2")
	mkdir -p "$2/bin"
	bin="$(cd "$2/bin" && pwd)"
	cd "$(dirname "$0")/.."
	;;
"system 1") ;;
*)
	echo "usage: fill-image.sh programs DIR | parts DIR | system" >&2
	exit 2
	;;
esac

case "$1" in
programs)
	go build -ldflags "-s -w -X github.com/millrace/millrace/internal/config/version.release=${VERSION:-}" -o "$bin/" ./cmd/...
	;;
parts)
	parts="$(go run ./scripts/parts tools && go run ./scripts/parts extensions)"
	scripts/notices.sh >"$bin/../THIRD_PARTY_NOTICES"
	install -m 644 LICENSE NOTICE "$bin/.."
	install -d -m 755 "$bin/extensions"
	while read -r part; do
		case "$part" in
		*.duckdb_extension) install -m 644 "$part" "$bin/extensions/" ;;
		*) install -m 755 "$part" "$bin/" ;;
		esac
	done <<<"$parts"
	;;
system)
	apt-get update -qq
	# tini reaps what scripts leave behind. git is for packages that come from a repository, and curl and jq for Bash scripts.
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends ca-certificates curl git jq libstdc++6 python3 tini tzdata
	rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
	groupadd --gid 65532 millrace
	useradd --uid 65532 --gid 65532 --no-log-init --create-home --home-dir /var/lib/millrace millrace
	;;
esac
