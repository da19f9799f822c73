package census

import (
	"maps"
	"slices"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// Process is one process of a container, live or dead. Name is raw.
type Process struct {
	PID      int
	InnerPID int // as the container sees it
	// PPID may be outside the container: the parent of the first process, and
	// of each exec, is the shim.
	PPID    int
	Name    string
	State   byte // as in ps
	Threads int
	Zombie  bool
	Status  int // of a zombie, as wait4 would return it
}

// Living returns the stats of the container's live processes.
func (c *Census) Living() ([]procfs.Stat, error) {
	w, err := c.newWalk()
	if err != nil {
		return nil, err
	}
	var living []procfs.Stat
	for _, pid := range slices.Sorted(maps.Keys(w.members)) {
		if stat, ours := w.member(pid); ours {
			living = append(living, stat)
		}
	}
	return living, w.err
}

// Tree returns the container's live processes by pid, each followed by its
// zombies. It costs several times as much as Scan, and changes nothing in what
// the census remembers.
func (c *Census) Tree() ([]Process, error) {
	w, err := c.newWalk()
	if err != nil {
		return nil, err
	}
	var tree []Process
	add := func(s procfs.Stat) {
		p := Process{PID: s.PID, InnerPID: c.InnerPID(s.PID), PPID: s.PPID, Name: s.Name, State: s.State, Threads: s.Threads}
		if s.Zombie() {
			p.Zombie = true
			p.Status = s.WaitStatus
			w.zombies++
		}
		tree = append(tree, p)
	}
	for _, pid := range slices.Sorted(maps.Keys(w.members)) {
		stat, ours := w.member(pid)
		if !ours {
			continue
		}
		add(stat)
		children := w.family(pid).unlisted
		for _, child := range children[:min(len(children), max(0, c.maxZombies-w.zombies))] {
			if stat, err := procfs.ReadStat(child); w.ok(err) && stat.Zombie() && stat.PPID == pid {
				add(stat)
			}
		}
	}
	return tree, w.err
}
