//go:build !faults

package guard

// Failpoint marks a place where a build with the tag "faults" can be made to
// panic. In any other build it does nothing.
func Failpoint(string) {}
