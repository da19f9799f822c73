//go:build !faults

package host

// step marks a moment at which the installer must be safe to kill. A build
// with the tag "faults" can be told to die there.
func step() {}
