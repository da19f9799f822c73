# shellcheck shell=bash
# The boot script of the guest that is a node. systemd loads the SELinux policy.
set -e
export PATH=/usr/sbin:/usr/bin

modprobe -a overlay virtio_net bridge veth
if grep -q security=selinux /proc/cmdline; then
	# The job's files have arrived without labels.
	setfiles -m /etc/selinux/default/contexts/files/file_contexts /etc /opt /usr/bin/{containerd*,ctr}
fi
exec /lib/systemd/systemd --unit=guest.service
