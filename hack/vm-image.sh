#!/bin/bash
# Builds the guest of the VM tests in TOOLS/vm/GUEST: Debian's kernel (vmlinuz)
# and a root file system (root.img) of unpacked Debian packages. apt works in
# a private state directory, so the machine's own packages and architectures
# stay as they are. No package's scripts run, hence the few links made here.
#
# The guest "node" is an amd64 machine that boots systemd, and can enforce
# SELinux. Building its policy runs its own programs, so it needs an amd64 host.
#
# Usage: hack/vm-image.sh TOOLS amd64|arm64|node
set -euo pipefail

usage="usage: $0 TOOLS amd64|arm64|node"
guest=${2:?$usage}
arch=${guest/#node/amd64}
dir=$(realpath -m "${1:?$usage}")/vm/$guest
top=$(dirname "$0")/..
PATH=$PATH:/usr/sbin:/sbin

packages=(
	base-files base-passwd bash dash coreutils diffutils findutils grep sed mawk tar gzip
	libc-bin util-linux mount procps kmod strace
	runc containernetworking-plugins iproute2 iptables libcap2-bin
	busybox-static tini systemd
)
workloads=(dumb-init catatonit s6 runit gcc libc6-dev musl-tools python3 nodejs default-jdk-headless)
qemu=qemu-system-x86_64:qemu-system-x86
bare=() modules=()
case $guest in
amd64) packages+=("${workloads[@]}" apparmor criu) ;;
arm64) qemu=qemu-system-aarch64:qemu-system-arm packages+=("${workloads[@]}") ;;
node)
	packages+=(dbus auditd policycoreutils selinux-policy-default checkpolicy semodule-utils make m4 gawk)
	bare=(selinux-policy-dev selinux-policy-src)
	modules=("$top/integration/vm/selinux/cri.cil" "$top/contrib/selinux/reapshim.cil")
	;;
*) echo "$usage" >&2 && exit 2 ;;
esac

die() { echo "$0: $*" >&2 && exit 1; }
[ "$(id -u)" = 0 ] || die "building the guest needs root, to keep the owners of its files"

missing=()
for need in "$qemu" mke2fs:e2fsprogs depmod:kmod; do
	command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
done
if ((${#missing[@]})); then
	command -v apt-get >/dev/null || die "install these first: ${missing[*]}"
	apt-get -qq -o DPkg::Lock::Timeout=300 update
	apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "${missing[@]}"
fi

# build_policy compiles the guest's SELinux policy without our module and with
# it, which would take many minutes under emulation, and labels the guest's
# files. Nothing is loaded into the running kernel.
build_policy() {
	printf 'SELINUX=enforcing\nSELINUXTYPE=default\n' >"$root/etc/selinux/config"
	mkdir "$root/opt/policy"
	cp "${modules[@]}" "$root/opt/policy"
	# Debian 12 has the modules for containers only as source.
	tar -xf "$root"/usr/src/selinux-policy-src.tar.zst -C "$root/opt/policy" --transform='s|.*/||' \
		selinux-policy-src/policy/modules/services/{container,docker}.{te,fc}
	unshare --mount-proc="$root/proc" chroot "$root" bash -ec '
		cd /opt/policy
		make -s -f /usr/share/selinux/devel/Makefile
		semodule --noreload --store default --install={container.pp,docker.pp,cri.cil} \
			--install=/usr/share/selinux/default/{base,clock,getty,iptables,mta,staff,unconfined,unprivuser,xdg,xserver}.pp.bz2
		cp /etc/selinux/default/policy/policy.* stock
		semodule --noreload --store default --install=reapshim.cil
		cp /etc/selinux/default/policy/policy.* reapshim
		cp stock /etc/selinux/default/policy/policy.*
		setfiles -m -e /proc /etc/selinux/default/contexts/files/file_contexts /'
}

mkdir -p "$dir"
exec 9>"$dir/lock"
flock 9
recipe=$(cat "$0" "${modules[@]}" | sha256sum)
[ "$(cat "$dir/recipe" 2>/dev/null)" = "$recipe" ] && exit 0
command -v apt-get >/dev/null || die "the guest is made of Debian packages, and this machine has no apt-get"

echo "Building the $guest guest in $dir"
apt=$dir/apt root=$dir/root
mkdir -p "$apt"/{lists,archives}/partial
: >"$apt/status"
private=(
	-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o APT::Sandbox::User=root
	-o "Dir::State=$apt" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt"
	-o APT::Install-Recommends=false
)
# Only the machine's Debian sources: another vendor's may lack the architecture.
mkdir -p "$apt/sources"
grep -ls 'debian.*\(security\|updates\)' /etc/apt/sources.list /etc/apt/sources.list.d/* | xargs -r cp -t "$apt/sources" || true
[ -n "$(ls "$apt/sources")" ] || die "found no Debian sources in /etc/apt"
private+=(-o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$apt/sources")
apt-get -qq "${private[@]}" update

# The kernel comes without its dependencies, which only make an initramfs.
# So do the policy's sources, whose dependencies are tools that we do not use.
kernel=$(apt-cache "${private[@]}" depends "linux-image-cloud-$arch" | awk '/Depends: linux-image/ { print $2 }')
rm -f "$apt"/archives/*.deb
apt-get -qq "${private[@]}" install -y --download-only "${packages[@]}" >/dev/null
(cd "$apt/archives" && apt-get -qq "${private[@]}" download "$kernel" "${bare[@]}")

rm -rf "$root"
mkdir -p "$root"/usr/{bin,sbin,lib,lib64} "$root"/{opt,mnt}
for d in bin sbin lib lib64; do ln -s "usr/$d" "$root/$d"; done
for deb in "$apt"/archives/*.deb; do
	dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$root" --keep-directory-symlink \
		--exclude=./usr/share/{doc,man,info,locale} --exclude=jmods
done

cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
rm -rf "$root/var/run" && ln -s /run "$root/var/run"
ln -s mawk "$root/usr/bin/awk"
for p in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$root/usr/sbin/$p"; done
depmod -b "$root" "${kernel#linux-image-}"
mv "$root"/boot/vmlinuz-* "$dir/vmlinuz"
if [ "$guest" = node ]; then
	# Without a machine id, systemd would enable every unit at the first boot.
	echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
	build_policy
else
	ln -s gcc "$root/usr/bin/cc"
	for p in java javac jcmd jdb; do ln -s "/usr/lib/jvm/default-java/bin/$p" "$root/usr/bin/$p"; done
fi

rm -f "$dir/root.img.new"
mke2fs -q -t ext4 -O ^has_journal -d "$root" "$dir/root.img.new" 8G >/dev/null
mv "$dir/root.img.new" "$dir/root.img"
cp "$root"/boot/config-* "$dir/config"
rm -rf "$root" "$apt"/archives/*.deb "$apt"/*.bin
echo "$recipe" >"$dir/recipe"
