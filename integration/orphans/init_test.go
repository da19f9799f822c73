package orphans_test

import (
	"os"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// figure reads a number such as "Rss:  12 kB" from a file of /proc/PID.
func figure(t *testing.T, pid int, file, name string) int {
	t.Helper()
	data, err := os.ReadFile(procfs.Path(pid, file))
	node.Must(t, err)
	match := regexp.MustCompile(`(?m)^` + name + `:\s+(\d+)`).FindSubmatch(data)
	if match == nil {
		t.Fatalf("%s has no %s", file, name)
	}
	n, err := strconv.Atoi(string(match[1]))
	node.Must(t, err)
	return n
}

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

	if threads := figure(t, pid, "status", "Threads"); threads != 1 {
		t.Errorf("the init has %d threads", threads)
	}
	resident := figure(t, pid, "smaps_rollup", "Rss")
	t.Logf("resident: %d kB", resident)
	if resident > 32 {
		t.Errorf("the init has %d kB resident, want at most 32", resident)
	}

	node.Eventually(t, "the init to wait for a signal with no timeout", func() bool {
		call, err := procfs.ReadSyscall(pid, pid)
		return err == nil && call.Number == unix.SYS_RT_SIGTIMEDWAIT && call.Args[2] == 0
	})
}
