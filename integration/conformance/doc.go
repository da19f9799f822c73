// Package conformance runs upstream's own suites, critest and containerd's
// integration/client, under the stock shim and under ours, and compares the
// results. The runs are behind the build tag "conformance"; see
// docs/dev/conformance.md.
package conformance
