# shellcheck shell=bash disable=SC2154
# The guest's boot script. payload.go puts $marker, $dir and $command before it.
set -e
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root

mkdir -p /dev/pts /dev/shm "$dir"
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -t sysfs sysfs /sys
mount -t securityfs securityfs /sys/kernel/security
mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
mount -t devpts -o gid=5,mode=620 devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs -o mode=755,nosuid,nodev,noexec tmpfs /run
sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
modprobe overlay
busybox hostname guest
busybox ip link set lo up
ulimit -n 65536

cd "$dir"
set +e
# The port can be opened only once, so the command gets a pipe.
{
	"${command[@]}" </dev/null
	echo "$marker$?"
} 2>&1 | cat >"$(echo /dev/vport*)"
# The host ends the machine once it has read the status.
exec sleep 600
