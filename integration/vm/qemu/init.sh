# shellcheck shell=bash
# The boot script of a guest without systemd.
set -e
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin

mkdir -p /dev/pts /dev/shm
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
exec tini-static -- bash /opt/guest/shell.sh
