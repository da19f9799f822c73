package census

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now returns the time since boot. Every moment in a Snapshot is on that clock,
// because the kernel dates processes by it and nobody can set it.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}
