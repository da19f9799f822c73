#!/bin/bash
# Fetches the programs that the tests and the demo run. What is already there
# is left as it is, so a second run takes no time.
#
# Usage: hack/tools.sh [NAME...]
#
#   demo, test        everything that `make demo` or `make test` needs
#   containerd-2.4    containerd, ctr and the stock shim, in TOOLS/containerd/2.4;
#                     likewise 2.3, 2.2, 2.1, 2.0, 1.7 and 1.6
#   supervisors       s6 and runit, unpacked in TOOLS/supervisors
#   old-go            a Go from before 1.23, in TOOLS/old-go: conda-forge's 1.22 if
#                     there is micromamba, and else Debian's 1.19
#   registry          Debian's docker-registry, unpacked in TOOLS/registry
#   engines           Debian's Docker and Podman, unpacked in TOOLS/engines
#   any other NAME    a Debian package from the table below
#
# TOOLS is .tools in the checkout unless the environment says otherwise.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/..")
tools=$(realpath -m "${TOOLS:-$checkout/.tools}")
PATH=$PATH:/usr/sbin:/sbin

declare -A containerd=(
	[2.4]=github.com/containerd/containerd/v2@v2.4.2
	[2.3]=github.com/containerd/containerd/v2@v2.3.8
	[2.2]=github.com/containerd/containerd/v2@v2.2.10
	[2.1]=github.com/containerd/containerd/v2@v2.1.9
	[2.0]=github.com/containerd/containerd/v2@v2.0.14
	[1.7]=github.com/containerd/containerd@v1.7.32
)

# Each Debian package, and the program or file whose presence makes it needless.
declare -A provides=(
	[runc]=runc
	[busybox-static]=busybox
	[tini]=tini-static
	[dumb-init]=dumb-init
	[catatonit]=catatonit
	[gcc]=gcc
	[libc6-dev]=/usr/include/stdio.h
	[musl-tools]=musl-gcc
	[containernetworking-plugins]=/usr/lib/cni/bridge
	[iptables]=iptables
	[systemd]=/lib/systemd/systemd
	[python3]=/usr/bin/python3
	[nodejs]=node
	[perl]=perl
	[ruby]=ruby
	[php-cli]=php
	[default-jdk-headless]=javac
	[iproute2]=ip
	[git]=git
	[dpkg]=dpkg
	[rpm]=rpm
	[skopeo]=skopeo
)

for_tests=(
	runc busybox-static tini dumb-init catatonit containernetworking-plugins iptables systemd
	gcc libc6-dev musl-tools python3 nodejs perl ruby php-cli default-jdk-headless
	supervisors engines old-go containerd-{2.4,2.2,1.7,1.6}
)

die() {
	echo "$0: $*" >&2
	exit 1
}

# refresh_apt PURPOSE makes sure that apt can find packages.
refresh_apt() {
	[ -z "${refreshed:-}" ] || return 0
	command -v apt-get >/dev/null || die "$1 needs apt-get, which this system does not have. Install the equivalent by hand."
	[ "$(id -u)" = 0 ] || die "$1 needs root."
	apt-get -qq -o DPkg::Lock::Timeout=300 update || echo "apt-get update failed; trying the package lists at hand" >&2
	refreshed=yes
}

present() {
	local file=${provides[$1]}
	[[ $file == /* ]] || file=$(command -v "$file") || return 1
	[ -e "$file" ] || return 1
	# Test images hold no libraries for busybox.
	[ "$1" != busybox-static ] || ! ldd "$file" >/dev/null 2>&1
}

install_packages() {
	local package missing=()
	for package; do
		present "$package" || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	refresh_apt "Installing ${missing[*]}"
	echo "Installing ${missing[*]}"
	DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >/dev/null
}

# unpack DIR PACKAGE... is for packages whose installation would start a service.
unpack() {
	local dir=$1 deb
	shift
	refresh_apt "Downloading $*"
	echo "Unpacking $*"
	(cd "$work" && apt-get -qq -o APT::Sandbox::User=root download "$@")
	for deb in "$work"/*.deb; do
		dpkg-deb --extract "$deb" "$dir"
		rm "$deb"
	done
}

fetch_supervisors() {
	[ ! -d "$tools/supervisors" ] || return 0
	refresh_apt "Downloading s6 and runit"
	# The names of s6's libraries carry their version.
	local libraries
	mapfile -t libraries < <(apt-cache depends s6 | awk '$1 == "Depends:" && $2 ~ /^lib(s6|skarnet|execline)/ { print $2 }')
	unpack "$work/supervisors" s6 runit "${libraries[@]}"
	mv "$work/supervisors" "$tools/"
}

fetch_engines() {
	[ ! -d "$tools/engines" ] || return 0
	unpack "$work/engines" docker.io podman conmon \
		libassuan0 libdevmapper1.02.1 libglib2.0-0 libgpg-error0 libgpgme11 libsubid4
	mv "$work/engines" "$tools/"
}

fetch_registry() {
	[ ! -d "$tools/registry" ] || return 0
	unpack "$work/registry" docker-registry
	mv "$work/registry" "$tools/"
}

fetch_old_go() {
	[ ! -d "$tools/old-go" ] || return 0
	if command -v micromamba >/dev/null; then
		micromamba create -q -y -p "$work/conda" -c conda-forge --no-deps go=1.22.12
		cp -rL "$work/conda/go" "$work/old-go"
		mkdir -p "$work/old-go/bin"
		[ -e "$work/old-go/bin/go" ] || cp -L "$work/conda/bin/go" "$work/old-go/bin/"
	else
		unpack "$work/deb" golang-1.19-go golang-1.19-src
		cp -rL "$work/deb/usr/lib/go-1.19" "$work/old-go"
	fi
	mv "$work/old-go" "$tools/"
}

# build_containerd DIR MODULE@VERSION builds in a throw-away module: that keeps
# the daemon's dependencies out of ours, and `go install` refuses 1.7's go.mod.
build_containerd() {
	command -v go >/dev/null || die "Building containerd needs Go, which is not on PATH."
	echo "Building $2 (a few minutes, once)"
	local module=${2%@*} source=$work/source
	mkdir "$source"
	(
		cd "$source"
		export CGO_ENABLED=0 GOWORK=off GOGC=400
		go mod init tools 2>/dev/null
		go mod edit -require "$2"
		go build -mod=mod -tags no_btrfs,no_devmapper,no_zfs,no_aufs,no_tracing -ldflags=-w -o "$1/" \
			"$module"/cmd/{containerd,ctr,containerd-shim-runc-v2}
	) 2> >(grep -v '^go: \(downloading\|finding\|found\) ' >&2)
	rm -r "$source"
}

fetch_containerd() {
	local dir=$tools/containerd/$1 new=$work/containerd
	[ ! -d "$dir" ] || return 0
	mkdir -p "$new" "$tools/containerd"
	if [ "$1" = 1.6 ]; then
		unpack "$work/deb" containerd
		mv "$work"/deb/usr/bin/{containerd,ctr,containerd-shim-runc-v2} "$new/"
		[[ $("$new/containerd" --version) == *" 1.6."* ]] ||
			die "containerd 1.6 comes from Debian 12, and this system offers another version. Put containerd, ctr and containerd-shim-runc-v2 1.6 in $dir."
	else
		build_containerd "$new" "${containerd[$1]}"
	fi
	mv "$new" "$dir"
}

names=()
for name in "${@:-test}"; do
	case $name in
	demo) names+=(runc busybox-static tini containerd-2.4) ;;
	test) names+=("${for_tests[@]}") ;;
	*) names+=("$name") ;;
	esac
done

packages=() versions=() unpacked=()
for name in "${names[@]}"; do
	case $name in
	containerd-2.[0-4] | containerd-1.[67]) versions+=("${name#*-}") ;;
	supervisors | engines | registry | old-go) unpacked+=("$name") ;;
	*)
		[ -n "${provides[$name]:-}" ] || die "unknown tool '$name'; the top of this file lists the names."
		packages+=("$name")
		;;
	esac
done

# Everything is made in $work and then renamed, so that an interrupted run
# leaves nothing that looks finished.
mkdir -p "$tools"
exec 9>"$tools/lock"
flock 9
work=$tools/unfinished
rm -rf "$work"
mkdir "$work"
trap 'rm -rf "$work"' EXIT

install_packages "${packages[@]}"
for name in "${unpacked[@]}"; do
	"fetch_${name//-/_}"
done
for version in "${versions[@]}"; do
	fetch_containerd "$version"
done
