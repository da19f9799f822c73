package orphans_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// The init is measured after it has reaped, so that every page it needs counts.
func TestInitIsSmallAndSleeps(t *testing.T) {
	t.Parallel()
	c := node.Shared(t).Run(t, node.Spec{Args: workloads["sleep"]})
	if decision := c.Decision(t); !decision.Injected {
		t.Fatalf("no init: %+v", decision)
	}
	provoke(t, c, c.ID, node.Sh("kill -HUP 1; for i in $(seq 40); do (true &); done"))
	expectNone(t, c)
	pid := c.PID()

	if threads := node.Stat(t, pid).Threads; threads != 1 {
		t.Errorf("the init has %d threads", threads)
	}
	resident := loadgen.Memory(t, pid, "Rss")
	t.Logf("resident: %.0f kB", resident)
	if resident > 32 {
		t.Errorf("the init has %.0f kB resident, want at most 32", resident)
	}

	node.Eventually(t, "the init to wait for a signal with no timeout", func() bool {
		call, err := procfs.ReadSyscall(pid, pid)
		return err == nil && call.Number == unix.SYS_RT_SIGTIMEDWAIT && call.Args[2] == 0
	})
}
