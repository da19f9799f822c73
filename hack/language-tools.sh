#!/bin/bash
# Fetches the runtimes that `make test-advice` needs beyond those of `make test`.
# Bun and .NET are not in Debian, so this needs micromamba.
#
# Usage: hack/language-tools.sh TOOLS
set -euo pipefail

dir=$(realpath -m "${1:?usage: $0 TOOLS}")/languages
mkdir -p "$dir"
exec 9>"$dir/lock"
flock 9

# fetch NAME PACKAGE... installs packages of conda-forge in TOOLS/languages/NAME.
fetch() {
	local prefix=$dir/$1
	shift
	[ "$(cat "$prefix/fetched" 2>/dev/null)" != "$*" ] || return 0
	if ! command -v micromamba >/dev/null; then
		echo "The tests of the advice need $* from conda-forge. Install micromamba, so that they can be fetched." >&2
		exit 1
	fi
	echo "Fetching $*"
	rm -rf "$prefix"
	micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
	echo "$*" >"$prefix/fetched"
}

fetch conda bun=1.3.11 dotnet-sdk=10.0.401 lua=5.4 tk=8.6
fetch rust rust=1.90 lld
# Go 1.17 has a table of functions that we do not read, and 1.18 and 1.20 each a new one.
for version in 1.17 1.18 1.20; do
	fetch "go$version" "go-nocgo=$version"
done
