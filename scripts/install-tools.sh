#!/usr/bin/env bash
# Makes sure that each named tool is there, installing it under .tools/ if it can.
# Usage: install-tools.sh [prerequisites] [ps] [postgres] [minio] [golangci-lint]
set -euo pipefail
tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"

minio_version=2025.01.20.14.49.07
lint_version=2.12.2

has() {
	command -v "$1" >/dev/null && return
	for dir in "$tools"/*/bin /usr/lib/postgresql/*/bin; do
		[ -x "$dir/$1" ] && return
	done
	return 1
}

# from_conda FOLDER PACKAGE
from_conda() {
	for installer in micromamba mamba conda; do
		if command -v "$installer" >/dev/null; then
			echo "Installing $2 from conda-forge into .tools/$1" >&2
			"$installer" create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge "$2" >&2 && return
		fi
	done
	return 1
}

# from_go FOLDER MODULE
from_go() {
	echo "Building $2 into .tools/$1" >&2
	GOBIN="$tools/$1/bin" go install "$2"
}

from_apt() {
	[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return 1
	echo "Installing $1 with apt-get" >&2
	apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$1"
}

status=0
lacks() {
	echo "$1 is missing, and could not be installed: $2" >&2
	status=1
}

for tool in "$@"; do
	case "$tool" in
	prerequisites)
		has go || lacks Go "install Go 1.26 or later"
		has "${CC:-cc}" || has gcc || lacks "A C compiler" "install gcc or clang"
		has "${CXX:-c++}" || has g++ || lacks "The C++ library, which DuckDB links with," "install g++ or clang++"
		has python3 || lacks Python "install Python 3.10 or later, with pip"
		has npm || lacks npm "install Node.js"
		;;
	ps)
		has ps || from_apt procps || lacks ps "install procps"
		;;
	postgres)
		has initdb || from_conda postgres postgresql || from_apt postgresql ||
			lacks "The PostgreSQL server" "install it, or micromamba, and run this again"
		;;
	minio)
		has minio || from_conda servers "minio-server=$minio_version" || from_go servers github.com/minio/minio@latest ||
			lacks "The MinIO server" "put minio on PATH, or install micromamba, and run this again"
		;;
	golangci-lint)
		[ -x "$tools/lint/bin/golangci-lint" ] || from_conda lint "golangci-lint=$lint_version" ||
			from_go lint "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$lint_version" ||
			lacks golangci-lint "put version $lint_version in .tools/lint/bin"
		;;
	*)
		echo "unknown tool: $tool" >&2
		exit 2
		;;
	esac
done
exit "$status"
