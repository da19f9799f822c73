#!/bin/bash
# Builds upstream's test suites into TOOLS/conformance, each from its Go module,
# and unpacks the busybox that the stand-in images are made of.
#
# Usage: hack/conformance-tools.sh TOOLS
set -euo pipefail

dir=$(realpath -m "${1:?usage: $0 TOOLS}")/conformance
containerd=github.com/containerd/containerd/v2 containerd_version=v2.4.2
cri_tools=sigs.k8s.io/cri-tools cri_tools_version=v1.37.0

mkdir -p "$dir"
exec 9>"$dir/lock"
flock 9
work=$dir/unfinished
trap 'rm -rf "$work"' EXIT
export CGO_ENABLED=0 GOWORK=off GOFLAGS=-mod=mod

# enter_module MODULE@VERSION starts a throw-away module, which keeps the
# suite's dependencies out of ours.
enter_module() {
	echo "Building the tests of $1 (a few minutes, once)"
	rm -rf "$work"
	mkdir -p "$work/out"
	cd "$work"
	go mod init tools 2>/dev/null
	go mod edit -require "$1"
}

if [ ! -d "$dir/containerd" ]; then
	enter_module "$containerd@$containerd_version"
	go test -c -vet=off -tags no_btrfs,no_devmapper,no_zfs,no_aufs,no_tracing -o out/client.test "$containerd/integration/client"
	go build -o out/ "$containerd/integration/failpoint/cmd/runc-fp"
	cp -r --no-preserve=mode "$(go list -f '{{.Dir}}' "$containerd/integration/client")/testdata" out/
	mv out "$dir/containerd"
fi

if [ ! -d "$dir/cri-tools" ]; then
	enter_module "$cri_tools@$cri_tools_version"
	go test -c -vet=off -o out/critest "$cri_tools/cmd/critest"
	mv out "$dir/cri-tools"
fi

# containerd's tests run these.
if ! command -v lsof >/dev/null || ! command -v ps >/dev/null; then
	command -v apt-get >/dev/null || { echo "$0: install lsof and ps" >&2 && exit 1; }
	apt-get -qq -o DPkg::Lock::Timeout=300 update
	apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends lsof procps >/dev/null
fi

# critest skips pods with user namespaces unless runc is 1.2 or later.
if [ ! -d "$dir/runc" ] && ! printf '1.2\n%s\n' "$(PATH=$PATH:/usr/sbin runc --version | awk 'NR == 1 { print $3 }')" | sort -CV; then
	if command -v micromamba >/dev/null; then
		micromamba create --quiet --yes --prefix "$dir/runc" --override-channels --channel conda-forge runc=1.4.1
	else
		echo "critest will skip user namespaces: they need runc 1.2 on PATH, or micromamba to fetch it." >&2
	fi
fi

# The shell of busybox-static runs its applets without a look at PATH, which
# critest notices. The two packages conflict, so this one is only unpacked.
if [ ! -d "$dir/busybox" ]; then
	command -v apt-get >/dev/null || { echo "$0: put a dynamically linked busybox at $dir/busybox/bin/busybox" >&2 && exit 1; }
	rm -rf "$work"
	mkdir "$work"
	cd "$work"
	apt-get -qq -o DPkg::Lock::Timeout=300 update
	apt-get -qq -o APT::Sandbox::User=root download busybox
	dpkg-deb --extract busybox_*.deb out
	[ -e out/bin ] || ln -s usr/bin out/bin
	mv out "$dir/busybox"
fi
