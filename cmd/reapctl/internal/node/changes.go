package node

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// Changes tells cheaply when a Finder has more to find. It may run beside the Finder.
type Changes struct {
	Finder *Finder

	lastPID int
	bundles []string
}

// Check reports whether a container may have come since the last call, or is still
// starting.
func (c *Changes) Check(ctx context.Context) bool {
	newBundle := c.newBundle()
	newMonitor := c.newMonitor(ctx)
	return newBundle || newMonitor || c.Finder.starting.Load()
}

// newBundle notices a container that joins its pod's shim.
func (c *Changes) newBundle() bool {
	before := c.bundles
	c.bundles = nil
	if tasks := c.Finder.tasks.Load(); tasks != nil {
		for _, dir := range *tasks {
			names, _ := bundleNames(dir) // a listing reports the error
			c.bundles = append(c.bundles, names...)
		}
	}
	slices.Sort(c.bundles)
	return slices.ContainsFunc(c.bundles, func(name string) bool {
		_, known := slices.BinarySearch(before, name)
		return !known
	})
}

// newMonitor looks at each process once. That is enough, because a monitor is the
// child of a process of the same name, and so has its name from the start.
func (c *Changes) newMonitor(ctx context.Context) bool {
	before := c.lastPID
	c.lastPID = lastPID()
	return slices.ContainsFunc(pidsBetween(before, c.lastPID), func(pid int) bool { return hasContainer(ctx, pid) })
}

// lastPID returns the pid that the kernel has given out last.
func lastPID() int {
	load, _ := procfs.ReadFile("/proc/loadavg")
	pid, _ := strconv.Atoi(strings.TrimSpace(string(load[bytes.LastIndexByte(load, ' ')+1:])))
	return pid
}

// pidsBetween returns the pids that may have been given out after one, and up to
// another. To try a few costs less than to list /proc.
func pidsBetween(after, last int) (pids []int) {
	const few = 512
	if after <= last && last-after <= few {
		for pid := after + 1; pid <= last; pid++ {
			pids = append(pids, pid)
		}
		return pids
	}
	pids, _ = allPIDs() // a listing reports the error
	return slices.DeleteFunc(pids, func(pid int) bool {
		if last < after { // the numbers have begun again
			return last < pid && pid <= after
		}
		return pid <= after || last < pid
	})
}

// hasContainer is false for the conmon that CRI-O starts for each probe.
func hasContainer(ctx context.Context, pid int) bool {
	name := nameOf(pid)
	if !isShim(name) {
		return false
	}
	m, ok, _ := inspect(pid, name)
	if !ok || !m.conmon {
		return ok
	}
	isExec, _ := Within(ctx, "user "+strconv.Itoa(m.uid), time.Second, func() (bool, error) { return m.arguments().isExec(), nil })
	return !isExec
}
