#!/bin/sh
# Refuses to remove a shim that this node still needs. `reapctl install` makes
# a copy of its own, which outlives the package; a handler written by hand and
# `ctr run --runtime` use the packaged file.
#
# Usage: preremove.sh ACTION [DIRECTORY]

# dpkg says "remove"; rpm says how many versions will be left.
case $1 in
remove | 0) ;;
*) exit 0 ;;
esac

# dpkg may pass a second argument of its own, but never a path.
case ${2:-} in
/*) shim=$2/containerd-shim-reap-v2 ;;
*) shim=/usr/bin/containerd-shim-reap-v2 ;;
esac

reasons=$(
	for exe in /proc/[0-9]*/exe; do
		case $(readlink "$exe" 2>/dev/null) in
		"$shim" | "$shim (deleted)")
			pid=${exe#/proc/}
			echo "  process ${pid%/exe} runs it"
			;;
		esac
	done

	find -L /etc/containerd /etc/k0s /etc/docker /var/lib/rancher/*/agent/etc/containerd /var/snap/microk8s/current/args \
		-type f \( -name '*.toml' -o -name '*.tmpl' -o -name daemon.json \) 2>/dev/null |
		while read -r file; do
			if sed 's/#.*//' "$file" | grep -qF -e "\"$shim\"" -e "'$shim'" -e io.containerd.reap.v2; then
				echo "  $file names it"
			fi
		done
)
[ -n "$reasons" ] || exit 0

cat >&2 <<END
reapshim: not removing $shim, which this node still needs:
$reasons
Take it out of containerd's configuration and recreate its containers, then try again.
END
exit 1
