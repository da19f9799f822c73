package loadgen

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/shim/api"
)

// Memory returns a field of a process's smaps_rollup, such as "Pss", in kB.
func Memory(t node.T, pid int, field string) (kB float64) {
	t.Helper()
	_, rest, _ := strings.Cut(node.ReadFile(t, procfs.Path(pid, "smaps_rollup")), "\n"+field+":")
	if _, err := fmt.Sscan(rest, &kB); err != nil {
		t.Fatalf("process %d has no %s: %v", pid, field, err)
	}
	return kB
}

// CPU returns the time for which a process's threads, dead or alive, have run.
func CPU(t node.T, pid int) time.Duration {
	t.Helper()
	// What clock_getcpuclockid(3) returns. /proc counts only whole ticks.
	const scheduled = 2
	var spent unix.Timespec
	node.Must(t, unix.ClockGettime(int32(^pid<<3|scheduled), &spent))
	return time.Duration(spent.Nano())
}

// Descriptors returns what each of a process's descriptors leads to.
func Descriptors(pid int) (targets []string) {
	entries, _ := os.ReadDir(procfs.Path(pid, "fd"))
	for _, entry := range entries {
		if target, err := os.Readlink(procfs.Path(pid, "fd/"+entry.Name())); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// RecordsForks reports whether a container's shim has the record of forks open.
func RecordsForks(t node.T, c *node.Container) bool {
	t.Helper()
	return strings.Contains(node.ReadFile(t, procfs.Path(c.ShimPID(t), "maps")), "[perf_event]")
}

// API connects to the shim of a bundle, until the caller or the end of t closes
// the connection.
func API(t node.T, bundle string) *api.Client {
	t.Helper()
	address, err := api.Address(bundle)
	node.Must(t, err)
	client, err := api.Dial(node.Context(t, "default"), address)
	node.Must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

// Status returns what our shim says about a container.
func Status(t node.T, c *node.Container) *api.Container {
	t.Helper()
	client := API(t, c.Bundle())
	defer client.Close()
	status, err := client.Status(c.Context(t), &api.StatusRequest{ContainerId: c.ID})
	node.Must(t, err)
	return status.GetContainers()[0]
}
