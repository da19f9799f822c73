package procfs

import "os"

// RelaxSysmon lets the kernel wake the Go runtime's monitor thread a millisecond late.
// That thread otherwise wakes every 70 µs while any goroutine runs, which is a third of
// the CPU time of a process that works in short bursts. It takes CAP_SYS_NICE, and does
// nothing without.
func RelaxSysmon() {
	// The runtime starts it before any other.
	if threads, _ := Tasks(os.Getpid()); len(threads) > 1 {
		_ = os.WriteFile(Path(threads[1], "timerslack_ns"), []byte("1000000"), 0)
	}
}
