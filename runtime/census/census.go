// Package census finds a container's zombies and their parents, and keeps the books
// of the limits that they count against.
//
// A live process is the container's if it is in the container's cgroup, or in
// one below, and in the container's PID namespace, or in one nested in it. A
// zombie is its parent's, for nobody else can collect it. Everything is read
// from the host's /proc and cgroup mounts, nothing from the container's.
//
// There are three ways to look, each more expensive than the last: Usage reads four
// small files, Count reads the cgroup's list of threads, and Scan reads /proc.
package census

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// Scope says which processes a census covers.
type Scope int

const (
	// WholeContainer is a container, whose first process is PID.
	WholeContainer Scope = iota
	// WholeCgroup is a cgroup such as a systemd unit's, with PID in it.
	WholeCgroup
	// OneProcess is PID alone. The limits are those of its cgroup.
	OneProcess
)

// Container says which container to look at.
type Container struct {
	// PID and StartTime identify the container's first process. Without a
	// StartTime, Open takes whichever process has the pid then.
	PID       int
	StartTime uint64
	// CgroupsPath is linux.cgroupsPath of the OCI spec. With it, or failing
	// that with the container's ID, the census finds the container's topmost
	// cgroup after the first process has moved into a sub-cgroup.
	CgroupsPath string
	ID          string
	// Init says that the first process is our init. It reaps at once, so a
	// zombie of its own is listed only after it has lasted for a second.
	Init  bool
	Scope Scope
}

// Census follows one container. It holds no descriptors. It reports what is
// there, and remembers only since when. It is not safe for concurrent use.
type Census struct {
	container  Container
	first      model.Process
	cgroup     cgroup
	pod        cgroup // zero outside a pod
	namespace  namespace
	maxZombies int

	piles           map[int]*pile // by the parent's pid
	limit, podLimit gauge
	counted         time.Duration // when their counts of failed forks were last known to be current
	scanned         time.Duration
	shared          shared
	memory          *cgroup // nil until it is needed

	lender  uint64        // names this census in a loan
	visited time.Duration // as last given to Visiting
}

// Open finds the container's cgroup and PID namespace. If the first process has
// ended, the error satisfies procfs.Gone.
func Open(container Container) (*Census, error) {
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		return nil, errors.New("/proc does not list children: it needs a kernel with CONFIG_PROC_CHILDREN")
	}
	first, err := procfs.Identify(container.PID)
	if err != nil {
		return nil, fmt.Errorf("find the container's first process: %w", err)
	}
	first.StartTime = cmp.Or(container.StartTime, first.StartTime)
	c := &Census{container: container, first: first, maxZombies: maxZombies, counted: Now()}
	if c.namespace, err = namespaceOf(container.PID); err != nil {
		return nil, fmt.Errorf("find the container's PID namespace: %w", err)
	}
	c.cgroup, err = locate(container, "pids")
	if container.Scope == OneProcess {
		err = nil // it may be in the root cgroup, which has no limit
	}
	// The namespace and the cgroup were read by pid. Check that the pid has not been
	// reused since, or they could be another process's.
	if _, gone := procfs.StatOf(first); gone != nil || err != nil {
		return nil, fmt.Errorf("find the container's cgroup: %w", cmp.Or(gone, err))
	}
	if above := path.Dir(c.cgroup.dir); isPod(path.Base(above)) {
		c.pod = cgroup{dir: above, v1: c.cgroup.v1}
	}
	return c, nil
}

// Running reports whether the container's first process is still alive.
func (c *Census) Running() bool { return procfs.Alive(c.first) }

// CgroupDir returns the container's topmost cgroup in the hierarchy that has a
// controller, such as "perf_event".
func (c *Census) CgroupDir(controller string) (string, error) {
	g, err := locate(c.container, controller)
	if _, gone := procfs.StatOf(c.first); gone != nil || err != nil {
		return "", fmt.Errorf("find the container's %s cgroup: %w", controller, cmp.Or(gone, err))
	}
	return g.dir, nil
}

// Scan finds the container's zombies. If the container's cgroup is no more, the
// error satisfies procfs.Gone.
//
// Unless thorough is set, Scan stops early if the parents that it already knows
// hold as many zombies as the cgroup counts. It may overlook a few zombies for a
// while, but it need not read thousands of processes to follow one leaker.
func (c *Census) Scan(thorough bool) (model.Snapshot, error) {
	w, err := c.newWalk()
	if err != nil {
		return model.Snapshot{}, err
	}
	container, pod, err := c.Usage()
	if err != nil {
		return model.Snapshot{}, err
	}
	limit, err := w.readLimit(c.cgroup, container, c.limit)
	if err != nil {
		return model.Snapshot{}, fmt.Errorf("count the container's threads: %w", err)
	}
	var podLimit gauge
	if pod.Max > 0 {
		if podLimit, err = w.readLimit(c.pod, pod, c.podLimit); err != nil {
			return model.Snapshot{}, fmt.Errorf("count the pod's threads: %w", err)
		}
	}

	for pid, known := range c.piles {
		w.visit(pid, known)
	}
	if thorough || container.Used == 0 || w.zombies < limit.Dead {
		for pid := range w.members {
			if c.piles[pid] == nil {
				w.visit(pid, nil)
			}
		}
	}
	if w.err != nil {
		return model.Snapshot{}, fmt.Errorf("read the container's processes: %w", w.err)
	}
	c.piles = w.piles
	c.limit = limit
	c.podLimit = podLimit
	c.counted = w.began

	snapshot := model.Snapshot{Now: Now(), Container: limit.Limit, Pod: podLimit.Limit, Truncated: w.truncated, Cost: w.cost}
	snapshot.Parents = c.parents(snapshot.Now)
	if len(w.departures) > 0 && !c.visitedSince(c.scanned) {
		snapshot.Departures = w.departures
	}
	c.scanned = w.began
	c.watchShared(&snapshot)
	snapshot.Overruns = append(c.overruns(snapshot.Now), snapshot.Overruns...)
	return snapshot, nil
}

// InnerPID returns the pid by which the container knows a process of its own,
// or 0 if the process is gone.
func (c *Census) InnerPID(pid int) int {
	status, err := procfs.ReadStatus(pid)
	if err != nil || len(status.NSpid) <= c.namespace.depth {
		return 0
	}
	return status.NSpid[c.namespace.depth]
}

// InnerPIDs is InnerPID for many zombies, and much cheaper for each.
func (c *Census) InnerPIDs(zombies []model.Zombie) []int {
	translator := procfs.OpenPIDTranslator(c.first.PID, c.namespace.depth)
	defer translator.Close()
	inner := make([]int, len(zombies))
	for i, z := range zombies {
		inner[i], _ = translator.Translate(z.PID) // 0 if it is gone
	}
	return inner
}
