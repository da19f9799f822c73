//go:build faults

package host

import (
	"os"
	"strconv"
	"syscall"
)

var steps int

// step kills the process at the step that REAPSHIM_KILL_AT_STEP counts to.
func step() {
	if steps++; strconv.Itoa(steps) == os.Getenv("REAPSHIM_KILL_AT_STEP") {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}
