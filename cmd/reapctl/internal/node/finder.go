package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// startTime is for how long a container that is not ready is looked at often.
	startTime = 10 * time.Second
	// retryTime spaces the readings of a monitor that has failed for longer.
	retryTime = time.Minute
	// maxOfUser bounds the containers that one user can make us name.
	maxOfUser = 256
)

// Finder finds the node's containers from their monitors, again and again. It reads
// anew only what has changed. All is not safe for concurrent use.
type Finder struct {
	bundles map[string]cached // those of root's containerds, by directory
	singles map[int]cached    // by the monitor's pid
	holders []int             // the parents of all zombies, at the last listing

	// tasks holds our paths to each containerd's bundles, and starting says that some
	// container was not ready. Both are as of the last listing, for Changes.
	tasks    atomic.Pointer[[]string]
	starting atomic.Bool
}

type cached struct {
	Bundle
	found    bool
	settled  bool
	modified time.Time // of the directory, or when the monitor was first seen
	read     time.Time
}

// All returns every container of every engine, ordered by pod. It waits at most for
// timeout on the files and processes of others.
func (f *Finder) All(ctx context.Context, timeout time.Duration) ([]Bundle, error) {
	const tries = 3
	for range tries {
		found, err := findMonitors()
		if err != nil {
			return nil, err
		}
		entries, err := f.readContainerds(found.containerds)
		if slices.ContainsFunc(found.containerds, containerd.vanished) {
			continue
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, f.readSingles(ctx, found.single, timeout)...)
		f.holders = found.holders
		f.starting.Store(slices.ContainsFunc(entries, cached.isStarting))
		return withoutNested(sorted(entries)), nil
	}
	return nil, errors.New("list the containers: their shims keep ending")
}

func (c cached) isStarting() bool {
	ready := c.found && (c.PID != 0 && c.labelsErr == nil || c.SandboxRuntime() != "")
	return !ready && !c.settled && time.Since(c.modified) < startTime
}

func (f *Finder) readContainerds(daemons []containerd) ([]cached, error) {
	var tasks []string
	var entries []cached
	for _, d := range daemons {
		names, err := bundleNames(d.path(d.tasks))
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, d.path(d.tasks))
		ours := tasks[len(tasks)-1]
		read := make([]cached, len(names))
		inParallel(len(names), func(i int) { read[i] = f.refresh(d, d.tasks+"/"+names[i], ours+"/"+names[i]) })
		entries = append(entries, read...)
	}
	f.bundles = make(map[string]cached, len(entries))
	for _, entry := range entries {
		f.bundles[entry.Dir] = entry
	}
	f.tasks.Store(&tasks)
	return entries, nil
}

// refresh reads a bundle anew while its directory changes. path is our way to dir.
func (f *Finder) refresh(d containerd, dir, path string) cached {
	info, err := os.Stat(path)
	if err != nil {
		return cached{}
	}
	entry := f.bundles[dir]
	if !entry.settled || !entry.modified.Equal(info.ModTime()) {
		// A file is created, which dates the directory, before it is written.
		entry.modified = info.ModTime()
		old := time.Since(entry.modified) > time.Second
		entry.Bundle, entry.found = readBundle(d.view, dir)
		entry.settled = old && entry.Err == nil && entry.labelsErr == nil && entry.PID != 0
	}
	entry.view = d.view
	entry.address = d.address
	return entry
}

func (f *Finder) readSingles(ctx context.Context, singles []monitor, timeout time.Duration) []cached {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// Root's come first, so that no user can use up their time.
	slices.SortStableFunc(singles, func(a, b monitor) int { return cmp.Compare(a.uid, b.uid) })
	count := map[int]int{}
	singles = slices.DeleteFunc(singles, func(m monitor) bool {
		count[m.uid]++
		return m.uid != 0 && count[m.uid] > maxOfUser
	})
	entries := make([]cached, len(singles))
	inParallel(len(singles), func(i int) { entries[i] = f.refreshSingle(ctx, singles[i], timeout) })
	f.singles = make(map[int]cached, len(singles))
	for i, m := range singles {
		f.singles[m.pid] = entries[i]
	}
	return entries
}

func (f *Finder) refreshSingle(ctx context.Context, m monitor, timeout time.Duration) cached {
	entry, known := f.singles[m.pid]
	if entry.found {
		status, err := procfs.ReadStatus(entry.PID)
		known = err == nil && status.PPID == m.pid && entry.UID == m.uid
	}
	if !known {
		entry = cached{modified: time.Now()}
	}
	due := time.Since(entry.modified) < startTime || time.Since(entry.read) > retryTime
	if entry.found && entry.settled || !due || ctx.Err() != nil {
		return entry
	}
	// A user whose files hang holds up only a few threads.
	target := "user " + strconv.Itoa(m.uid)
	if m.uid == 0 {
		target = strconv.Itoa(m.pid)
	}
	fresh, err := Within(ctx, target, timeout, func() (cached, error) {
		if b, found := m.readSingle(); found {
			return cached{Bundle: b, found: true, settled: b.labelsErr == nil}, nil
		}
		return cached{settled: m.conmon && m.arguments().isExec()}, nil
	})
	if err == nil {
		fresh.modified = entry.modified
		entry = fresh
	}
	entry.read = time.Now()
	return entry
}

func inParallel(n int, do func(i int)) {
	var group sync.WaitGroup
	var next atomic.Int64
	for range min(n, 2*runtime.GOMAXPROCS(0)) {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	group.Wait()
}

// sorted returns the containers that were found. An id that root's has is no user's.
func sorted(entries []cached) []Bundle {
	bundles := make([]Bundle, 0, len(entries))
	ofRoot := map[string]bool{}
	dirs := map[string]bool{}
	for _, entry := range entries { // root's come first
		if !entry.found || dirs[entry.Dir] || entry.UID != 0 && ofRoot[entry.ID] {
			continue
		}
		bundles = append(bundles, entry.Bundle)
		dirs[entry.Dir] = true
		ofRoot[entry.ID] = entry.UID == 0
	}
	slices.SortFunc(bundles, func(a, b Bundle) int {
		return cmp.Or(
			cmp.Compare(a.UID, b.UID), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod.Namespace, b.Pod.Namespace),
			cmp.Compare(a.Pod.Name, b.Pod.Name), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return bundles
}

// withoutNested leaves out the containers whose zombies another one counts. That
// takes an engine in a container with the host's PID namespace, or containers
// without cgroups that share a PID namespace.
func withoutNested(bundles []Bundle) []Bundle {
	nested := make([]bool, len(bundles))
	// Of two that hold each other, the first stays.
	for i, b := range slices.Backward(bundles) {
		if !b.view.ownMounts() && !b.sharesCgroup {
			continue
		}
		cgroups, _ := procfs.ReadFile(procfs.Path(b.PID, "cgroup"))
		text := string(cgroups)
		for j, outer := range bundles {
			mayHold := outer.UID == 0 || outer.UID == b.UID
			nested[i] = nested[i] || j != i && !nested[j] && mayHold && outer.counts(b.PID, text)
		}
	}
	kept := bundles[:0]
	for i, b := range bundles {
		if !nested[i] {
			kept = append(kept, b)
		}
	}
	return kept
}
