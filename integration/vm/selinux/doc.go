// Package selinux tests reapshim on a node that enforces SELinux. The tests are
// behind the build tag "vm", and `make test-vm-selinux` runs them in a guest; see
// docs/dev/conformance.md.
package selinux
