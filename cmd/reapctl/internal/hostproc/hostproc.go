// Package hostproc looks at the node's processes one by one, whatever started
// them: which hold zombies, and to which container or systemd unit each belongs.
package hostproc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/inventory"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/text"
)

// ErrNoProcess means that a pid names no live process.
var ErrNoProcess = errors.New("no such process")

// kernelThread is the kernel's PF_KTHREAD.
const kernelThread = 0x00200000

// Identity names a process. It is part of the JSON output, and its text is clean.
type Identity struct {
	PID    int    `json:"host_pid"`
	Name   string `json:"name"`
	Unit   string `json:"unit,omitempty"`
	Cgroup string `json:"cgroup"`
	// Container is set only for a process that was asked for by its pid.
	Container *inventory.Identity `json:"container,omitempty"`
}

// Label returns the name that a person knows the process by.
func (i Identity) Label() string { return fmt.Sprintf("%s[%d]", i.Name, i.PID) }

// Process is a live process.
type Process struct {
	Identity
	// Bundle is its container, if a containerd has one for it.
	Bundle *bundle.Bundle `json:"-"`
	// Cgroups is the content of its /proc/PID/cgroup.
	Cgroups string `json:"-"`

	stat procfs.Stat
}

// Parent is a process with its zombies. It is part of the JSON output.
type Parent struct {
	Process
	Error string `json:"error,omitempty"`
	*model.Census
}

// Scope says where to find the process's zombies and its pids limit.
func (p Process) Scope() census.Container {
	c := census.Container{PID: p.PID, StartTime: p.stat.StartTime, Scope: census.OneProcess, CgroupsPath: cgroupPath(p.Cgroups, "pids", "")}
	if p.Bundle != nil {
		c.ID, c.CgroupsPath = p.Bundle.ID, p.Bundle.CgroupsPath
	}
	return c
}

// Find returns the process that an operator has named. bundles are the node's containers.
func Find(ctx context.Context, pid int, bundles []bundle.Bundle, timeout time.Duration) (Process, error) {
	p, err := read(ctx, pid, bundles, timeout)
	if err != nil {
		return p, err
	}
	status, err := procfs.ReadStatus(pid)
	if err != nil {
		return p, fmt.Errorf("%w: %d", ErrNoProcess, pid)
	}
	return p, p.check(status.TGID)
}

// check says why p is no parent to work on.
func (p Process) check(threadGroup int) error {
	switch {
	case threadGroup != p.PID:
		return fmt.Errorf("%w: %d is a thread, and its process is --pid %d", ErrNoProcess, p.PID, threadGroup)
	case p.stat.Zombie():
		return fmt.Errorf("%w: %d is a zombie, and its parent is --pid %d", ErrNoProcess, p.PID, p.stat.PPID)
	case p.PID == 1:
		return errors.New("the host's PID 1 is refused: the machine cannot do without it. For a container's PID 1, give its pid on the host")
	case p.stat.Flags&kernelThread != 0:
		return fmt.Errorf("%s is refused: it is a kernel thread", p.Label())
	}
	return nil
}

// Refused reports whether Find refuses the process.
func (p Process) Refused() bool { return p.check(p.PID) != nil }

func read(ctx context.Context, pid int, bundles []bundle.Bundle, timeout time.Duration) (Process, error) {
	p := Process{Identity: Identity{PID: pid}}
	cgroups, err := procfs.ReadFile(procfs.Path(pid, "cgroup"))
	if err == nil {
		p.Cgroups = string(cgroups)
		path := cgroupPath(p.Cgroups, "name=systemd", "", "pids")
		p.Cgroup, p.Unit = text.Clean(path, model.MaxSentence), text.Clean(unitOf(path), model.MaxSentence)
		// Reading stat waits for a process that is stuck in exec.
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		p.stat, err = guard.Await(ctx, "stat", strconv.Itoa(pid), func() (procfs.Stat, error) { return procfs.ReadStat(pid) })
	}
	if procfs.Gone(err) {
		return p, fmt.Errorf("%w: %d", ErrNoProcess, pid)
	} else if err != nil {
		return p, fmt.Errorf("read process %d: %w", pid, err)
	}
	p.Name = text.Clean(p.stat.Name, model.MaxName)
	if i := slices.IndexFunc(bundles, func(b bundle.Bundle) bool { return b.Holds(p.Cgroups) }); i >= 0 {
		p.Bundle, p.Container = &bundles[i], new(inventory.Identify(bundles[i]))
	}
	return p, nil
}

// Parents returns the processes outside any container that hold zombies, the
// largest pile first. It calls bundles, once, if it has to tell them apart.
func Parents(ctx context.Context, bundles func() []bundle.Bundle, timeout time.Duration) ([]Parent, error) {
	pids, err := holders()
	if err != nil {
		return nil, err
	}
	bundles = sync.OnceValue(bundles)
	parents := make([]Parent, len(pids))
	var group sync.WaitGroup
	for i, pid := range pids {
		cgroups, _ := procfs.ReadFile(procfs.Path(pid, "cgroup"))
		if InContainer(string(cgroups)) || slices.ContainsFunc(bundles(), func(b bundle.Bundle) bool { return b.Holds(string(cgroups)) }) {
			continue
		}
		group.Go(func() {
			p, err := read(ctx, pid, nil, timeout)
			if err == nil {
				parents[i].Census, err = inventory.CensusOf(ctx, p.Scope(), timeout)
			}
			if parents[i].Process = p; err != nil && !errors.Is(err, ErrNoProcess) && !procfs.Gone(err) {
				parents[i].Error = err.Error()
			}
		})
	}
	group.Wait()
	parents = slices.DeleteFunc(parents, func(p Parent) bool { return p.Error == "" && p.held() == 0 })
	slices.SortStableFunc(parents, func(a, b Parent) int { return cmp.Compare(b.held(), a.held()) })
	return parents, nil
}

func (p Parent) held() int {
	if p.Census == nil {
		return 0
	}
	return p.Zombies
}

// holders returns the parents of all the zombies in /proc. It reads status,
// which unlike stat never waits.
func holders() ([]int, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("list the host's processes: %w", err)
	}
	parents := map[int]bool{}
	for _, entry := range entries {
		if name := entry.Name(); strings.Trim(name, "0123456789") == "" {
			data, _ := procfs.ReadFile("/proc/" + name + "/status")
			if !bytes.Contains(data, []byte("\nState:\tZ")) {
				continue
			}
			if status, err := procfs.ParseStatus(data); err == nil && status.PPID > 0 {
				parents[status.PPID] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(parents)), nil
}
