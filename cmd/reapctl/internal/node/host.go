package node

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// unclaimed returns the /proc/PID/cgroup of each of the holders that no container lists as a parent.
func unclaimed(holders []int, containers []Container) map[int]string {
	claimed := map[int]bool{}
	for _, c := range containers {
		if c.Census != nil {
			for _, p := range c.Parents {
				claimed[p.HostPID] = true
			}
		}
	}
	rest := map[int]string{}
	for _, pid := range holders {
		if !claimed[pid] {
			cgroups, _ := procfs.ReadFile(procfs.Path(pid, "cgroup"))
			rest[pid] = string(cgroups)
		}
	}
	return rest
}

// hostProcesses returns those of the holders whose zombies are in no container's
// count, the largest pile first. read are those of all the bundles that have a row.
func (n Node) hostProcesses(ctx context.Context, holders map[int]string, all []Bundle, read []Container) []record.HostProcess {
	uncounted := map[string]bool{}
	for _, c := range read {
		uncounted[c.Bundle.Dir] = c.Census == nil
	}
	pids := slices.Sorted(maps.Keys(holders))
	parents := make([]record.HostProcess, len(pids))
	var group sync.WaitGroup
	for i, pid := range pids {
		if !slices.ContainsFunc(all, func(b Bundle) bool { return !uncounted[b.Dir] && b.counts(pid, holders[pid]) }) {
			group.Go(func() { parents[i] = n.readHolder(ctx, pid) })
		}
	}
	group.Wait()
	parents = slices.DeleteFunc(parents, func(p record.HostProcess) bool { return p.Error == "" && p.Held() == 0 })
	slices.SortStableFunc(parents, func(a, b record.HostProcess) int { return cmp.Compare(b.Held(), a.Held()) })
	return parents
}

func (n Node) readHolder(ctx context.Context, pid int) record.HostProcess {
	p, err := readProcess(ctx, pid, nil, n.Timeout)
	holder := record.HostProcess{ProcessIdentity: p.ProcessIdentity, Refused: p.check(pid) != nil}
	if err == nil {
		holder.Census, err = censusOf(ctx, p.Scope(), n.Timeout)
	}
	if err != nil && !errors.Is(err, errNoProcess) && !procfs.Gone(err) {
		holder.Error = err.Error()
	}
	return holder
}
