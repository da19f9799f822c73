#!/bin/sh
# PID 1 of a machine: makes its world in the namespaces that it was given, and
# becomes systemd. HOME_DIR holds the machine's files and logs.
set -eu
[ $$ = 1 ] || { echo "not in a machine's namespaces" >&2; exit 1; }
cd "$HOME_DIR"

if [ $# = 0 ]; then
	mount --make-rprivate /
	mount -t proc proc /proc
	grep -E '^[^ ]+ /sys/fs/cgroup[^ ]* cgroup2? ' /proc/self/mounts >cgroups
	while read -r _ dir type _; do
		mkdir "$dir/$NAME"
		# A new v1 cpuset is empty and accepts no process.
		if [ "$type" = cgroup ] && [ -e "$dir/cpuset.cpus" ]; then
			cat "$dir/cpuset.cpus" >"$dir/$NAME/cpuset.cpus"
			cat "$dir/cpuset.mems" >"$dir/$NAME/cpuset.mems"
		fi
		echo $$ >"$dir/$NAME/cgroup.procs"
	done <cgroups
	exec unshare --cgroup "$0" joined
fi

umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
while read -r _ dir type options _; do
	[ "$type" = cgroup ] || options=rw
	mkdir -p "$dir"
	mount -t "$type" -o "$(echo "$options" | sed 's/,release_agent=[^,]*//')" "$type" "$dir"
done <cgroups

# systemd and the kubelet both write sysctls that no namespace confines. The
# kubelet reads its own back, so it gets plain files.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
mkdir sysctl
for key in $SYSCTLS; do
	file=sysctl/$(echo "$key" | tr / .)
	cat "/proc/sys/$key" >"$file"
	mount --bind "$file" "/proc/sys/$key"
done

# No disk, no kernel log and no console of the real machine.
mkdir dev
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev/
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s null dev/kmsg
touch dev/console
mount --bind systemd.log dev/console
mount --no-mtab --move dev /dev

for dir in etc opt usr; do
	mkdir -p "files/$dir" "work/$dir"
	mount -t overlay -o "lowerdir=/$dir,upperdir=$PWD/files/$dir,workdir=$PWD/work/$dir" overlay "/$dir"
done
mount -t tmpfs -o mode=755 tmpfs /var/lib
mount -t tmpfs -o mode=755 tmpfs /var/log

# A new /run, with the harness's folder still in sight.
mkdir /var/log/run
mount -t tmpfs -o mode=755,nosuid,nodev,noexec tmpfs /var/log/run
mkdir /var/log/run/node /var/log/run/proc
mount --bind /run/node /var/log/run/node
mount --no-mtab --move /var/log/run /run
rmdir /var/log/run
# A user namespace may mount /proc only if one with nothing over it exists.
mount -t proc proc /run/proc
mount --make-rshared /

until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up
ip link set eth0 up
ip address add "$ADDRESS/24" dev eth0
ip route add default via "$GATEWAY"

# With these paths systemd sees none of the real machine's units or generators.
cd /
exec setpriv --bounding-set=-sys_module,-sys_time,-sys_boot,-sys_rawio env -i container=reapshim-test \
	SYSTEMD_UNIT_PATH=/run/systemd/system.control:/run/systemd/transient:/etc/machine/units \
	SYSTEMD_GENERATOR_PATH=/nonexistent SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent \
	/lib/systemd/systemd --unit=basic.target --log-target=console
