#!/bin/bash
# Prints the path of promtool: the one on PATH, or else Debian's, which is
# unpacked into TOOLS because installing its package would start a server.
set -euo pipefail

command -v promtool && exit
tools=$(realpath -m "${TOOLS:-$(dirname "$0")/../.tools}")
promtool=$tools/bin/promtool

if [ ! -x "$promtool" ]; then
	if ! command -v apt-get >/dev/null; then
		echo "$0: promtool is not on PATH, and there is no apt-get to fetch it. It comes with Prometheus." >&2
		exit 1
	fi
	mkdir -p "$tools/bin"
	work=$(mktemp -d "$tools/promtool.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$work"
	apt-cache show prometheus >/dev/null 2>&1 || apt-get -qq -o DPkg::Lock::Timeout=300 update >&2
	# From Debian 13 on it has a package of its own.
	package=prometheus
	if apt-cache show promtool 2>/dev/null | grep -q '^Filename:'; then package=promtool; fi
	apt-get -qq -o APT::Sandbox::User=root download "$package" >&2
	dpkg-deb --extract ./*.deb .
	mv usr/bin/promtool "$promtool"
fi
echo "$promtool"
