#!/bin/bash
# Turns the programs in DIST/build/ARCH and DIST/build/darwin-ARCH into the files of a release, in DIST.
# `make dist` runs it from the top of the checkout.
#
# Usage: package.sh VERSION DIST ARCH...
set -euo pipefail
umask 022

version=$1 dist=$(realpath "$2")
shift 2

# The version becomes part of file names and the image's tag.
if ! [[ $version =~ ^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$ ]]; then
	echo "VERSION '$version' cannot be an image tag: use letters, digits, dots, dashes and underscores." >&2
	exit 1
fi

# Where krew is to fetch the archives. The default is for `krew install --archive`.
url=${DIST_URL:-https://unpublished.invalid}
if ! [[ $url =~ ^https?://[^[:space:]\"\\]+$ ]]; then
	echo "DIST_URL '$url' is not an http or https address." >&2
	exit 1
fi

# One time stamp for everything, so that the same commit gives the same bytes.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# Packages and charts need a semantic version. What git describes as
# v1.2.3-4-gabc comes after 1.2.3, so it must not read as a pre-release of it.
semantic() {
	local v=${1//_/-} release='^v?([0-9]+\.[0-9]+\.[0-9]+)'
	if [[ $v =~ $release(-.+)?-([0-9]+-g[0-9a-f]+(-dirty)?)$ ]]; then
		echo "${BASH_REMATCH[1]}${BASH_REMATCH[2]}+${BASH_REMATCH[3]//-/.}"
	elif [[ $v =~ $release(-.+)?$ ]]; then
		echo "${BASH_REMATCH[1]}${BASH_REMATCH[2]}"
	else
		echo "0.0.0+$(date -u -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).${v//-/.}"
	fi
}
semver=$(semantic "$version")

# archive FILE NAME packs $work/NAME.
archive() {
	tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mode=go=rX,u+w \
		--mtime="@$SOURCE_DATE_EPOCH" -c "$2" | gzip -n >"$out/$1"
}

work=$(mktemp -d "$dist/unfinished.XXXXXX")
trap 'rm -rf "$work"' EXIT
out=$work/out
mkdir "$out"

krew=$out/reapshim-$version-krew.yaml
sed '/^#/d' contrib/packaging/krew.yaml >"$krew"

images=()
for arch; do
	programs=$dist/build/$arch name=reapshim-$version-linux-$arch
	images+=("$arch=$programs")

	mkdir "$work/$name"
	cp -r "$programs"/{containerd-shim-reap-v2,reapctl} LICENSE README.md SECURITY.md docs contrib/packaging/reapshim-agent.service "$work/$name/"
	archive "$name.tar.gz" "$name"

	# reapctl is kubectl's plugin when it has that name.
	for system in linux darwin; do
		plugin=reapshim-$version-kubectl-$system-$arch from=$programs
		[ $system = linux ] || from=$dist/build/$system-$arch
		mkdir "$work/$plugin"
		cp "$from/reapctl" "$work/$plugin/kubectl-reap"
		cp LICENSE contrib/packaging/kubectl_complete-reap "$work/$plugin/"
		# --debug-pod sends these to the nodes, whatever the operator's machine is.
		for node in "$@"; do
			cp "$dist/build/$node/reapctl" "$work/$plugin/reapctl-linux-$node"
		done
		archive "$plugin.tar.gz" "$plugin"
		cat >>"$krew" <<-EOF
			  - selector:
			      matchLabels: {os: $system, arch: $arch}
			    uri: "${url%/}/$plugin.tar.gz"
			    sha256: "$(sha256sum <"$out/$plugin.tar.gz" | cut -d' ' -f1)"
			    files:
			    - {from: "$plugin/*", to: .}
			    bin: kubectl-reap
		EOF
	done

	for format in deb rpm; do
		ARCH=$arch SEMVER=$semver PROGRAMS=$programs MAINTAINER=${MAINTAINER:-reapshim} \
			"$NFPM" package --config contrib/packaging/nfpm.yaml --packager $format --target "$out/$name.$format" >/dev/null
	done
done

echo "  version: v$semver" >>"$krew"

GOARCH='' "$GO" run ./contrib/packaging/mkimage -version "$version" -time "$SOURCE_DATE_EPOCH" -license LICENSE \
	"${images[@]}" >"$out/reapshim-$version-image.tar"

cp -r contrib/chart "$work/reapshim"
sed -i -e "/^#/d" -e "s/^version:.*/version: $semver/" -e "s/^appVersion:.*/appVersion: \"$version\"/" "$work/reapshim/Chart.yaml"
archive "reapshim-$version-chart.tgz" reapshim

(cd "$out" && sha256sum reapshim-* >SHA256SUMS)

# Only the last release stays, so that dist/*.deb and the like name one version.
rm -f "$dist"/reapshim-*.{tar.gz,deb,rpm,tar,tgz,yaml}
mv "$out"/* "$dist/"
cat "$dist/SHA256SUMS"
