// Package model holds the types that the census, the policy, the collector, the
// shim and reapctl share. It imports nothing of ours, and reads no file.
package model

// Process identifies a process. The kernel reuses pids, so a pid alone may name
// a stranger a moment later. Only a Process can be signalled or traced.
type Process struct {
	PID       int    // in the reader's PID namespace
	StartTime uint64 // clock ticks since boot
}
