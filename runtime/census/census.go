// Package census finds a container's zombies and their parents.
//
// A live process is the container's if it is in the container's cgroup, or in
// one below, and in the container's PID namespace, or in one nested in it. A
// zombie is its parent's, for nobody else can collect it. Everything is read
// from the host's /proc and cgroup mounts, nothing from the container's.
//
// There are three ways to look, each dearer than the last: Usage reads four
// small files, Count reads the cgroup's list of threads, and Take reads /proc.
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

// failureMemory is how old a reading of the failed forks may be for a rise
// since then to count as having happened now.
const failureMemory = time.Minute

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
	Init bool
}

// Census follows one container. It holds no descriptors. What it knows about
// ages and habits it learns by comparing one snapshot with the next. It is not
// safe for concurrent use.
type Census struct {
	container  Container
	first      model.Process
	cgroup     cgroup
	pod        cgroup // zero outside a pod
	namespace  namespace
	maxZombies int

	piles        map[int]*pile // by the parent's pid
	last         time.Duration // when the limits below were read
	limit, above Limit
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
	c := &Census{container: container, first: first, maxZombies: maxZombies, last: Now()}
	if c.namespace, err = namespaceOf(container.PID); err != nil {
		return nil, fmt.Errorf("find the container's PID namespace: %w", err)
	}
	c.cgroup, err = locate(container)
	// Those were read by pid. They are the container's only if it has the pid still.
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

// Usage returns how full the container's and the pod's pids cgroups are. Where
// the pids controller is not enabled, or there is no pod, that usage is zero.
func (c *Census) Usage() (container, pod Usage, err error) {
	if container, err = c.cgroup.usage(); err != nil && !vanished(err) {
		return Usage{}, Usage{}, err
	}
	if c.pod.dir != "" {
		if pod, err = c.pod.usage(); err != nil && !vanished(err) {
			return Usage{}, Usage{}, err
		}
	}
	return container, pod, nil
}

// Count estimates the number of dead processes that the container started, from
// the number of pids that Usage has just found in use, and says what that cost.
// It is for noticing change: a process that starts or ends meanwhile puts it
// off by one.
func (c *Census) Count(used int) (dead int, cost time.Duration, err error) {
	dirs, _, err := c.cgroup.subtree()
	if err != nil {
		return 0, 0, err
	}
	live, err := c.cgroup.liveThreads(dirs)
	return max(0, used-live), time.Duration(2*len(dirs))*fileCost + time.Duration(live)*threadCost, err
}

// Take looks at every process of the container. If the container's cgroup is
// no more, the error satisfies procfs.Gone.
func (c *Census) Take() (Snapshot, error) { return c.take(true) }

// Update is Take, but stops early if the parents that are already known hold
// as many zombies as the cgroup counts. It may so overlook a few for a while,
// but one leaker among thousands of processes costs no more than it does alone.
func (c *Census) Update() (Snapshot, error) { return c.take(false) }

func (c *Census) take(thorough bool) (Snapshot, error) {
	w, err := c.newWalk()
	if err != nil {
		return Snapshot{}, err
	}
	snapshot := Snapshot{}
	container, pod, err := c.Usage()
	if err != nil {
		return Snapshot{}, err
	}
	if snapshot.Container, err = c.detail(w, c.cgroup, container, c.limit); err != nil {
		return Snapshot{}, err
	}
	if pod.Max > 0 {
		if snapshot.Pod, err = c.detail(w, c.pod, pod, c.above); err != nil {
			return Snapshot{}, err
		}
	}

	for pid, known := range c.piles {
		w.visit(pid, known)
	}
	if thorough || container.Used == 0 || w.zombies < snapshot.Container.Dead {
		for pid := range w.members {
			if c.piles[pid] == nil {
				w.visit(pid, nil)
			}
		}
	}
	if w.err != nil {
		return Snapshot{}, w.err
	}
	c.piles, c.limit, c.above, c.last = w.piles, snapshot.Container, snapshot.Pod, w.began

	snapshot.Now = Now()
	snapshot.Parents = c.parents(snapshot.Now)
	snapshot.Truncated, snapshot.Cost = w.truncated, w.cost
	return snapshot, nil
}

// detail fills in a Limit.
func (c *Census) detail(w *walk, g cgroup, usage Usage, before Limit) (Limit, error) {
	dirs, _, err := g.subtree()
	if err != nil {
		return Limit{}, err
	}
	live, err := g.liveThreads(dirs)
	if err != nil {
		return Limit{}, err
	}
	w.cost += time.Duration(2+4*len(dirs))*fileCost + time.Duration(live)*threadCost
	limit := Limit{Usage: usage, Dead: max(0, usage.Used-live), FailedForks: failedForks(dirs), LastFailure: before.LastFailure}
	if limit.FailedForks > before.FailedForks && w.began-c.last <= failureMemory {
		limit.LastFailure = w.began
	}
	return limit, nil
}

// Claim tells the census that someone is about to make parent collect these
// zombies, so that their going is not mistaken for a habit of the parent's.
func (c *Census) Claim(parent int, zombies []Zombie) {
	p := c.piles[parent]
	if p == nil {
		return
	}
	claimed := make(map[int]bool, len(zombies))
	for _, z := range zombies {
		claimed[z.PID] = true
	}
	for i := range p.Zombies {
		if claimed[p.Zombies[i].PID] {
			p.Zombies[i].claimed = true
		}
	}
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
