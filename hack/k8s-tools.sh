#!/bin/bash
# Links the programs of the Kubernetes tests into TOOLS/k8s/bin. Each comes
# from PATH if it is there and recent enough, and otherwise from conda-forge.
#
# Usage: hack/k8s-tools.sh TOOLS
set -euo pipefail

tools=$(realpath -m "${1:?usage: $0 TOOLS}")
bin=$tools/k8s/bin
prefix=$tools/k8s/conda
mkdir -p "$bin"
exec 9>"$tools/k8s/lock"
flock 9

declare -A package=(
	[etcd]=etcd=3.4.16
	[kube-apiserver]=kubernetes-server=1.34.3
	[kube-scheduler]=kubernetes-server=1.34.3
	[kube-controller-manager]=kubernetes-server=1.34.3
	[kubelet]=kubernetes-node=1.34.3
	[kubectl]=kubernetes-client=1.34.3
	[helm]=kubernetes-helm=4.2.0
	[runc]=runc=1.4.1
)

# Pods with hostUsers: false need runc 1.2, which Debian 12 does not have.
usable() {
	[ -x "$2" ] || return 1
	[ "$1" = runc ] || return 0
	printf '1.2\n%s\n' "$("$2" --version | awk 'NR == 1 { print $3 }')" | sort -CV
}

missing=()
for program in "${!package[@]}"; do
	usable "$program" "$bin/$program" && continue
	found=$(command -v "$program" || true)
	if usable "$program" "$found"; then
		ln -sfn "$found" "$bin/$program"
	else
		missing+=("$program")
	fi
done
((${#missing[@]})) || exit 0

if ! command -v micromamba >/dev/null; then
	echo "The Kubernetes tests need these programs (runc 1.2 or later): ${missing[*]}" >&2
	echo "Put them on PATH, or install micromamba so that they can be fetched from conda-forge." >&2
	exit 1
fi

mapfile -t specs < <(for program in "${missing[@]}"; do echo "${package[$program]}"; done | sort -u)
echo "Fetching ${specs[*]}"
verb=create
[ -d "$prefix/conda-meta" ] && verb=install
micromamba "$verb" --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${specs[@]}"
for program in "${missing[@]}"; do
	ln -sfn "../conda/bin/$program" "$bin/$program"
done
