package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// hostProcesses returns those of the holders whose zombies are in no container's
// count, the largest pile first. read are those of all the bundles that have a row.
func (n Node) hostProcesses(ctx context.Context, holders []int, all []Bundle, read []Container) []record.HostProcess {
	counted := map[int]bool{}
	uncounted := map[string]bool{}
	for _, c := range read {
		uncounted[c.Bundle.Dir] = c.Census == nil
		if c.Census != nil {
			for _, p := range c.Parents {
				counted[p.HostPID] = true
			}
		}
	}
	parents := make([]record.HostProcess, len(holders))
	var group sync.WaitGroup
	for i, pid := range holders {
		if counted[pid] {
			continue
		}
		data, _ := procfs.ReadFile(procfs.Path(pid, "cgroup"))
		cgroups := string(data)
		if slices.ContainsFunc(all, func(b Bundle) bool { return !uncounted[b.Dir] && b.counts(pid, cgroups) }) {
			continue
		}
		group.Go(func() { parents[i] = n.readHolder(ctx, pid) })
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

// findHolders returns the parents of all the zombies in /proc. It reads status,
// which unlike stat never waits.
func findHolders() ([]int, error) {
	pids, err := allPIDs()
	parents := make([]int, len(pids))
	inParallel(len(pids), func(i int) {
		data, _ := procfs.ReadFile(procfs.Path(pids[i], "status"))
		if bytes.Contains(data, []byte("\nState:\tZ")) {
			status, _ := procfs.ParseStatus(data)
			parents[i] = status.PPID
		}
	})
	slices.Sort(parents)
	return slices.DeleteFunc(slices.Compact(parents), func(pid int) bool { return pid == 0 }), err
}
