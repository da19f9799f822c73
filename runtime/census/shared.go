package census

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// This file handles the limits that a loan cannot raise: memory, `ulimit -u`, and
// pids limits shared with other pods or the node. They count as passed when
// zombies are about to fill them.

const (
	// zombieSize is the kernel memory that stays charged to a zombie's container.
	zombieSize = 10 << 10
	// memoryReserve is for what cannot be seen, and for the next child's own needs.
	memoryReserve = 2 << 20
	// enoughToMatter is a number of zombies that is worth collecting however large
	// the limit is.
	enoughToMatter = 64
	// warning is how long before a limit is full the collector must know.
	warning = time.Second
	// recount spaces the counts of a user's threads on the whole node.
	recount = 10 * time.Second

	// Reading these limits is half the cost of a census. With ampleRoom under each, a
	// handful of zombies is too few to be collected for any, so a reading serves for a while.
	ampleRoom    = 1000
	handful      = 16
	readingLasts = time.Minute
)

// ceiling is a limit, measured in zombies.
type ceiling struct {
	name       string
	room, size int
	memory     bool
}

// shared is what the last Scan found of those limits.
type shared struct {
	at      time.Duration
	zombies int
	growth  float64       // zombies a second
	grew    time.Duration // when there were last more of them
	passed  time.Duration
	goal    int // the number of zombies to get down to after that
	// whenEmpty is the tightest of them, with the room that it has without zombies.
	whenEmpty model.Ceiling
	// read is when they were read, and readFor the parent with the largest pile then.
	read    time.Duration
	readFor model.Process

	uid, elsewhere int // a user, and its threads other than these zombies
	userCounted    time.Duration
}

// watchShared adds to a snapshot the tightest of those limits.
func (c *Census) watchShared(s *model.Snapshot) {
	last := &c.shared
	zombies := s.Zombies()
	if zombies > last.zombies && last.at > 0 {
		// Measure over at least a quarter of a second, so that a short burst does not
		// look like fast, steady growth.
		last.growth = float64(zombies-last.zombies) / max(s.Now-last.at, warning/4).Seconds()
		last.grew = s.Now
	}
	if zombies != last.zombies || last.at == 0 {
		last.at = s.Now
		last.zombies = zombies
	}
	s.Ceiling = last.whenEmpty
	if zombies == 0 || c.container.Scope == OneProcess && c.cgroup.dir == "" {
		return
	}
	parent := s.Parents[0].Process()
	if zombies <= handful && last.whenEmpty.Room >= ampleRoom && last.passed == 0 && parent == last.readFor && s.Now < last.read+readingLasts {
		s.Ceiling.Room -= zombies
		s.Room = s.Ceiling.Room
		return
	}
	last.read = s.Now
	last.readFor = parent
	ceilings := append(c.pidCeilings(), c.memoryCeilings()...)
	ceilings = append(ceilings, c.userCeiling(s)...)
	s.Cost += time.Duration(4*len(ceilings)+8) * fileCost
	if len(ceilings) == 0 {
		return
	}
	tightest := ceilings[0]
	for _, other := range ceilings {
		if other.room < tightest.room {
			tightest = other
		}
	}
	s.Room = max(tightest.room, 1)
	s.Ceiling = model.Ceiling{Name: tightest.name, Room: max(tightest.room, 0), Memory: tightest.memory}
	last.whenEmpty = s.Ceiling
	last.whenEmpty.Room += zombies
	if last.grew == s.Now && float64(tightest.room) <= last.growth*warning.Seconds()+float64(zombies/20+1) {
		last.passed = s.Now
		last.goal = zombies / 2
	}
	if last.passed > 0 && s.Now-last.passed <= passMemory && 2*zombies > 3*last.goal {
		s.Overruns = append(s.Overruns, model.Overrun{
			Detail: fmt.Sprintf("the container's %d zombies are about to fill %s", zombies, tightest.name),
			Excess: zombies - last.goal, Least: max(1, min(tightest.size/20, enoughToMatter)),
		})
	} else {
		last.passed = 0
	}
}

// ancestors returns g and the cgroups above it, as far as they have a file.
func (g cgroup) ancestors(file string) (list []cgroup) {
	for dir := g.dir; len(dir) > 1; dir = path.Dir(dir) {
		if unix.Access(dir+"/cgroup.procs", unix.F_OK) != nil {
			break
		}
		if unix.Access(dir+"/"+file, unix.F_OK) == nil {
			list = append(list, cgroup{dir: dir, v1: g.v1})
		}
	}
	return list
}

func (c *Census) pidCeilings() (list []ceiling) {
	for _, g := range c.cgroup.ancestors("pids.max") {
		if g == c.cgroup || g == c.pod {
			continue
		}
		if usage, err := g.usage(); err == nil && usage.Max > 0 {
			list = append(list, ceiling{name: "the pids limit of " + path.Base(g.dir), room: usage.Max - usage.Used, size: usage.Max})
		}
	}
	threads := nodeThreads()
	for _, name := range []string{"pid_max", "threads-max"} {
		if limit, err := readNumber("/proc/sys/kernel/" + name); err == nil {
			list = append(list, ceiling{name: "the node's kernel." + name, room: limit - threads, size: limit})
		}
	}
	return list
}

// nodeThreads returns the number of threads on the node, zombies included.
func nodeThreads() (n int) {
	load, _ := procfs.ReadFile("/proc/loadavg")
	_, total, _ := bytes.Cut(load, []byte("/"))
	_, _ = fmt.Sscan(string(total), &n)
	return n
}

func (c *Census) memoryCeilings() (list []ceiling) {
	if c.memory == nil {
		g, _ := locate(c.container, "memory") // none without the controller
		c.memory = &g
	}
	// Count only memory that the kernel cannot reclaim. That leaves out the page
	// cache, and memory freed with MADV_FREE, which the kernel lists as cache.
	// Cgroup v1 does not split kernel memory into reclaimable and not, so there we
	// estimate the zombies' share of it.
	file := "memory.max"
	held := []string{"active_anon", "inactive_anon", "unevictable", "kernel_stack", "pagetables", "sock", "slab_unreclaimable"}
	reserve := memoryReserve
	if c.memory.v1 {
		file = "memory.limit_in_bytes"
		held = []string{"total_active_anon", "total_inactive_anon", "total_unevictable"}
		reserve += c.shared.zombies * zombieSize
	}
	for _, g := range c.memory.ancestors(file) {
		const unlimited = 1 << 60
		limit, err := readNumber(g.dir + "/" + file)
		if err != nil || limit == 0 || limit > unlimited {
			continue
		}
		stat, _ := procfs.ReadFile(g.dir + "/memory.stat")
		room := limit + g.swapRoom(limit) - reserve
		for _, key := range held {
			room -= procfs.Field(stat, key)
		}
		list = append(list, ceiling{name: fmt.Sprintf("a memory limit of %d MiB", limit>>20), room: room / zombieSize, size: limit / zombieSize, memory: true})
	}
	return list
}

// swapRoom returns how many more bytes the cgroup could move to swap.
func (g cgroup) swapRoom(memoryLimit int) int {
	var node unix.Sysinfo_t
	if unix.Sysinfo(&node) != nil || node.Freeswap == 0 {
		return 0
	}
	free := int(node.Freeswap) * int(node.Unit)
	if g.v1 {
		both, err := readNumber(g.dir + "/memory.memsw.limit_in_bytes")
		if err != nil {
			return free
		}
		stat, _ := procfs.ReadFile(g.dir + "/memory.stat")
		return min(free, max(0, both-memoryLimit-procfs.Field(stat, "total_swap")))
	}
	allowed, err := procfs.ReadFile(g.dir + "/memory.swap.max")
	limit, notANumber := strconv.Atoi(string(bytes.TrimSpace(allowed)))
	if err != nil || notANumber != nil {
		return free
	}
	used, _ := readNumber(g.dir + "/memory.swap.current")
	return min(free, max(0, limit-used))
}

// userCeiling is the `ulimit -u` of the parent with the largest pile. It holds for
// all the threads of that user on the node.
func (c *Census) userCeiling(s *model.Snapshot) []ceiling {
	const exempt = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_RESOURCE
	pid := s.Parents[0].PID
	last := &c.shared
	limit := procfs.MaxProcesses(pid)
	status, err := procfs.ReadStatus(pid)
	if err != nil || limit == 0 || len(status.UIDs) == 0 || status.UIDs[0] == 0 || status.EffectiveCaps&exempt != 0 {
		return nil
	}
	used := nodeThreads() // too many, but cheap, and enough to show that the limit is far away
	if limit < 2*used {
		uid := status.UIDs[0]
		if uid != last.uid || s.Now > last.userCounted+recount {
			threads, cost := userThreads(uid)
			last.uid = uid
			last.elsewhere = threads - last.zombies
			last.userCounted = s.Now
			s.Cost += cost
		}
		used = last.elsewhere + last.zombies
	}
	return []ceiling{{name: fmt.Sprintf("its `ulimit -u` of %d", limit), room: limit - used, size: limit}}
}

func userThreads(uid int) (threads int, cost time.Duration) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if status, err := procfs.ReadStatus(pid); err == nil && len(status.UIDs) > 0 && status.UIDs[0] == uid {
				threads += max(status.Threads, 1)
			}
		}
	}
	return threads, time.Duration(len(entries)) * fileCost
}
