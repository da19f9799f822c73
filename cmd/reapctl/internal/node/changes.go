package node

import (
	"context"
	"slices"
	"strconv"
	"time"
)

// Changes tells cheaply when a Finder has more to find. It may run beside the Finder.
type Changes struct {
	Finder *Finder

	pids    []int
	bundles []string
}

// Check reports whether a container may have come since the last call, or is still
// starting. The first call reports any that runs.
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
	before := c.pids
	c.pids, _ = allPIDs() // /proc lists them in order
	return slices.ContainsFunc(c.pids, func(pid int) bool {
		_, known := slices.BinarySearch(before, pid)
		return !known && hasContainer(ctx, pid)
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
