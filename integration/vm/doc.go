// Package vm holds the tests that need what only the qemu guest is sure to
// have: AppArmor, and a kernel that criu can checkpoint on. They are behind the
// build tag "vm", and `make test-vm` runs them; see docs/dev/conformance.md.
package vm
