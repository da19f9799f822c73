#!/bin/bash
# Puts prometheus and promtool into TOOLS/bin: links to those on PATH, or else
# Debian's, which are unpacked because installing their package would start a server.
set -euo pipefail

bin=$(realpath -m "${TOOLS:-$(dirname "$0")/../.tools}")/bin
mkdir -p "$bin"
[ ! -x "$bin/prometheus" ] || [ ! -x "$bin/promtool" ] || exit 0

if command -v prometheus >/dev/null && command -v promtool >/dev/null; then
	ln -sf "$(command -v prometheus)" "$(command -v promtool)" "$bin/"
	exit
fi
if ! command -v apt-get >/dev/null; then
	echo "$0: prometheus and promtool are not on PATH, and there is no apt-get to fetch them." >&2
	exit 1
fi
work=$(mktemp -d "$bin/prometheus.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
apt-cache show prometheus >/dev/null 2>&1 || apt-get -qq -o DPkg::Lock::Timeout=300 update
packages=(prometheus)
# From Debian 13 on promtool has a package of its own.
if apt-cache show promtool 2>/dev/null | grep -q '^Filename:'; then packages+=(promtool); fi
apt-get -qq -o APT::Sandbox::User=root download "${packages[@]}"
for deb in ./*.deb; do dpkg-deb --extract "$deb" .; done
mv usr/bin/{prometheus,promtool} "$bin/"
