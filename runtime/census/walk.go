package census

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// maxZombies bounds the census's memory. Beyond it the census tracks only the
	// newestFew zombies of each parent, which is enough to see that it still leaks.
	maxZombies = 32768
	newestFew  = 16
	// maxPiles bounds the memory when very many processes each hold a zombie.
	maxPiles = 4096
	// initAllowance is how long our init may take to reap.
	initAllowance = time.Second
	// suspectFor is how long a parent is looked at first after its last zombie.
	suspectFor = time.Minute
	// forkedNoExec is the kernel's PF_FORKNOEXEC.
	forkedNoExec = 0x40
)

// pile is what the census remembers of a parent.
type pile struct {
	model.Parent
	childFaults uint64
	seen        time.Duration // when its zombies were last known to be there
	lastHeld    time.Duration // when it last had any
}

// walk is one pass over the container's processes.
type walk struct {
	census  *Census
	began   time.Duration
	members map[int]bool

	piles      map[int]*pile
	departures []model.Departure
	zombies    int
	truncated  bool
	cost       time.Duration
	err        error // the first one that is not a process going away
}

func (c *Census) newWalk() (*walk, error) {
	w := &walk{census: c, began: Now(), piles: map[int]*pile{}}
	if c.container.Scope == OneProcess {
		w.members = map[int]bool{c.first.PID: true}
		_, err := procfs.StatOf(c.first)
		return w, err
	}
	dirs, truncated, err := c.cgroup.subtree()
	if err == nil {
		w.members, err = processes(dirs)
	}
	if err != nil {
		return nil, fmt.Errorf("list the container's processes: %w", err)
	}
	w.truncated = truncated
	w.cost = time.Duration(2*len(dirs))*fileCost + time.Duration(len(w.members))*threadCost
	return w, nil
}

// ok adds the cost of one file read, and reports whether the read succeeded. It
// keeps the first error that is not a process exiting.
func (w *walk) ok(err error) bool {
	w.cost += fileCost
	if err != nil && !procfs.Gone(err) && w.err == nil {
		w.err = err
	}
	return err == nil
}

// member returns the stat of a process that the cgroup listed, if it is the
// container's. One that started after the listing has only reused the pid.
func (w *walk) member(pid int) (procfs.Stat, bool) {
	stat, err := procfs.ReadStat(pid)
	if !w.ok(err) || time.Duration(stat.StartTime)*model.Tick > w.began {
		return stat, false
	}
	// A process never changes its PID namespace.
	known := w.census.piles[pid]
	return stat, known != nil && known.StartTime == stat.StartTime || w.census.namespace.contains(pid)
}

// family is a process's threads and their children.
type family struct {
	threads []int
	// unlisted are the children that the cgroup did not list as alive. They
	// are zombies, or newer than the listing, or elsewhere.
	unlisted []int
	youngest []int        // the last child of each thread
	ofMain   map[int]bool // the unlisted children of the main thread
}

func (w *walk) family(pid int) family {
	threads, err := procfs.Tasks(pid)
	if !w.ok(err) {
		return family{}
	}
	f := family{threads: threads, ofMain: map[int]bool{}}
	for _, tid := range threads {
		if children, err := procfs.TaskChildren(pid, tid); w.ok(err) && len(children) > 0 {
			f.youngest = append(f.youngest, children[len(children)-1])
			children = slices.DeleteFunc(children, func(child int) bool { return w.members[child] })
			f.unlisted = append(f.unlisted, children...)
			for i := 0; tid == pid && i < len(children); i++ {
				f.ofMain[children[i]] = true
			}
		}
	}
	return f
}

// visit records the zombies of one process. known is its pile in the last
// snapshot, if it had one.
func (w *walk) visit(pid int, known *pile) {
	if !w.members[pid] {
		return
	}
	f := w.family(pid)
	if len(f.unlisted) == 0 && known == nil {
		return
	}
	if len(w.piles) >= maxPiles {
		w.truncated = true
		return
	}
	stat, ours := w.member(pid)
	if !ours {
		return
	}
	if known == nil || known.StartTime != stat.StartTime {
		known = &pile{}
	}
	p := &pile{
		Parent: model.Parent{
			PID: pid, StartTime: stat.StartTime, InnerPID: known.InnerPID, Name: stat.Name, Session: stat.Session, Threads: len(f.threads),
			First: w.census.container.Scope == WholeContainer && w.census.first == model.Process{PID: pid, StartTime: stat.StartTime},
		},
		childFaults: stat.ChildFaults,
		seen:        w.began,
		lastHeld:    known.lastHeld,
	}
	w.keep(p, known, f.unlisted)
	w.add(p, f.unlisted)
	for i := range p.Zombies {
		p.Zombies[i].OfMainThread = f.ofMain[p.Zombies[i].PID]
	}
	if len(p.Zombies) > 0 {
		p.lastHeld = w.began
		membership, err := procfs.ReadFile(procfs.Path(pid, "cgroup"))
		if !w.ok(err) {
			return
		}
		p.Cgroup = string(membership)
		if p.InnerPID == 0 {
			p.InnerPID = w.census.InnerPID(pid)
		}
		if w.waiting(pid, f.threads) {
			p.LastWait = w.began
		}
		newest := p.Zombies[len(p.Zombies)-1]
		for _, child := range f.youngest {
			if child == newest.PID {
				p.LastStart = max(p.LastStart, newest.Started())
			} else if stat, err := procfs.ReadStat(child); w.ok(err) && stat.PPID == pid {
				p.LastStart = max(p.LastStart, time.Duration(stat.StartTime)*model.Tick)
			}
		}
	}
	if p.lastHeld > 0 && w.began-p.lastHeld < suspectFor && (len(p.Zombies) > 0 || len(w.piles) < maxPiles/2) {
		w.piles[pid] = p
		w.zombies += len(p.Zombies)
	}
}

// keep carries over the known zombies that are still there, with their ages.
func (w *walk) keep(p, known *pile, children []int) {
	// The kernel adds a child's page faults to its parent's total when the child is
	// reaped. If that total has not changed, a pid that is still listed is the same
	// zombie. A pid that is not listed must be checked either way, because the
	// kernel skips entries if the list changes while we read it.
	unchanged := map[int]bool{}
	if p.childFaults == known.childFaults {
		for _, child := range children {
			unchanged[child] = true
		}
	}
	p.Zombies = make([]model.Zombie, 0, min(len(children), maxZombies))
	for _, z := range known.Zombies {
		there := unchanged[z.PID]
		if !there {
			now, ok := w.zombie(z.PID, p.PID)
			there = ok && now.StartTime == z.StartTime
		}
		if there {
			p.Zombies = append(p.Zombies, z)
		} else {
			w.departures = append(w.departures, model.Departure{Zombie: z, Parent: p.Process(), Delay: known.seen - z.Died})
		}
	}
	w.cost += time.Duration(len(children)) * threadCost
}

// add appends the zombies among children that p does not have yet.
func (w *walk) add(p *pile, children []int) {
	if w.zombies+len(children) > w.census.maxZombies {
		// Make way for the newest few, who are last in the kernel's list.
		w.truncated = true
		room := max(0, w.census.maxZombies-w.zombies-newestFew)
		p.Zombies = p.Zombies[:min(room, len(p.Zombies))]
	}
	have := make(map[int]bool, len(p.Zombies))
	for _, z := range p.Zombies {
		have[z.PID] = true
	}
	kept := len(p.Zombies)
	for i, child := range children {
		full := w.zombies+len(p.Zombies) >= w.census.maxZombies-newestFew && w.truncated
		if have[child] || full && i < len(children)-newestFew {
			continue
		}
		have[child] = true
		if z, ok := w.zombie(child, p.PID); ok {
			p.Zombies = append(p.Zombies, z)
		}
	}
	// The clock is read after the files, so that no age is overstated.
	fresh := p.Zombies[kept:]
	now := Now()
	for i := range fresh {
		fresh[i].Died = now
	}
	slices.SortStableFunc(fresh, func(a, b model.Zombie) int { return cmp.Compare(a.StartTime, b.StartTime) })
}

func (w *walk) zombie(pid, parent int) (model.Zombie, bool) {
	stat, err := procfs.ReadStat(pid)
	if !w.ok(err) || !stat.Zombie() || stat.PPID != parent {
		return model.Zombie{}, false
	}
	return model.Zombie{
		PID: pid, StartTime: stat.StartTime, Name: stat.Name, Status: stat.WaitStatus,
		Session: stat.Session, NeverExeced: stat.Flags&forkedNoExec != 0,
	}, true
}

// waiting reports whether a thread is blocked in wait4 or waitid. Where the
// node forbids ptrace that cannot be read, but nothing can be collected there
// either.
func (w *walk) waiting(pid int, threads []int) bool {
	for _, tid := range threads {
		w.cost += fileCost
		if call, err := procfs.ReadSyscall(pid, tid); err == nil && (call.Number == unix.SYS_WAIT4 || call.Number == unix.SYS_WAITID) {
			return true
		}
	}
	return false
}

// parents copies the piles out for a snapshot.
func (c *Census) parents(now time.Duration) []model.Parent {
	var parents []model.Parent
	for _, p := range c.piles {
		parent := p.Parent
		parent.Zombies = slices.Clone(p.Zombies)
		if c.container.Init && p.PID == c.container.PID {
			parent.Zombies = slices.DeleteFunc(parent.Zombies, func(z model.Zombie) bool { return now-z.Died < initAllowance })
		}
		if len(parent.Zombies) > 0 {
			parents = append(parents, parent)
		}
	}
	slices.SortFunc(parents, func(a, b model.Parent) int {
		return cmp.Or(cmp.Compare(len(b.Zombies), len(a.Zombies)), cmp.Compare(a.PID, b.PID))
	})
	return parents
}
