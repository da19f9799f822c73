// Package k8s tests reapshim on a Kubernetes node that is a whole machine: the
// qemu guest, with systemd, cgroup v2 and a real reboot. The control plane runs
// beside the tests, because emulating it would only cost time. The tests are
// behind the build tag "vm", and `make test-vm-k8s` runs them; see
// docs/dev/conformance.md.
package k8s
