//go:build faults

package host

import (
	"os"
	"strconv"
	"syscall"

	"github.com/reapshim/reapshim/runtime/procfs"
)

var steps int

// step kills the process at the step that REAPSHIM_KILL_AT_STEP counts to.
func step() {
	steps++
	if strconv.Itoa(steps) == os.Getenv("REAPSHIM_KILL_AT_STEP") {
		self, _ := procfs.Identify(os.Getpid())
		if err := procfs.Signal(self, syscall.SIGKILL, nil); err != nil {
			panic(err)
		}
		select {}
	}
}
