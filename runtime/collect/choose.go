package collect

import (
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// shortPatience is how long the helper looks for a thread when none is likely to
	// become safe to stop. longPatience applies when a thread is running or in a
	// timed wait, and so may become safe soon.
	shortPatience = 200 * time.Millisecond
	longPatience  = 2500 * time.Millisecond
	// lastResort is how long the helper looks for a better moment, once a limit is
	// passed, before it accepts a stop that restarts a timeout.
	lastResort = 50 * time.Millisecond
	// slowestLook is the longest pause between two looks.
	slowestLook = 10 * time.Millisecond
	// maxCandidates is how many threads it looks at in one round.
	maxCandidates = 128
)

// thread is one of the parent's, as last seen.
type thread struct {
	tid  int
	call call
	seen time.Time // just before the call was read
	wait
	cost int
}

// watched is what earlier looks have shown of a thread.
type watched struct {
	exposed bool // see cost
	unfit   bool

	observation observation

	usage     *usage // at the first look that found it running
	transfers bool   // it has been seen in a transfer that a stop would cut short
}

// chooser finds a thread that can be stopped without anyone noticing.
type chooser struct {
	pid      int
	progress func()
	memory   *model.Tracing
	watched  map[int]*watched
	urgent   bool      // a limit has been passed
	until    time.Time // when to stop waiting for a good moment

	threads   int       // as last listed
	current   thread    // the last choice
	windowEnd time.Time // until when its timeout may be restarted
	rejection *skip     // why a thread was last found unfit
}

func readThread(pid, tid int) (thread, error) {
	seen := time.Now()
	s, err := procfs.ReadSyscall(pid, tid)
	if err != nil {
		return thread{}, err
	}
	c := call{s.Number, s.Args, s.SP, s.PC}
	if c.number >= 0 && c.pc == 0 { // a worker of io_uring's, which never runs user code
		c.number = procfs.NoSyscall
	}
	return thread{tid: tid, call: c, seen: seen, wait: classify(c, tracee(tid))}, nil
}

// choose waits for a good moment, and returns its thread.
func (c *chooser) choose() (thread, error) {
	for _, w := range c.watched {
		w.observation = observation{} // do not mistake our last stop for a wake-up
	}
	for start := time.Now(); !cancelled(); {
		c.progress()
		round := time.Now()
		waited := round.Sub(start)
		threads, err := c.candidates(waited)
		if err != nil {
			return thread{}, err
		}
		patience := shortPatience
		awaitsTimeout := false
		for _, t := range threads {
			ok, err := c.admit(t, waited)
			if err != nil && !procfs.Gone(err) {
				return thread{}, err
			}
			if ok {
				c.current = t
				return t, nil
			}
			if t.effect == unknown || t.effect == postpones {
				patience = max(patience, longPatience)
			}
			if t.effect == postpones && !c.urgent && t.timeout > 0 && t.timeout <= maxAwaitedTimeout {
				patience = RunLimit
				awaitsTimeout = true
			}
		}
		if waited > patience || waited > 2*lastResort && time.Now().After(c.until) {
			return thread{}, c.giveUp(threads, awaitsTimeout)
		}
		time.Sleep(max(time.Millisecond, min(5*time.Since(round), lastResort), min(waited/100, slowestLook)))
	}
	return thread{}, errInterrupted
}

// reject rules out a thread that a stop has shown to be unfit. The error that it
// returns makes the helper try another thread.
func (c *chooser) reject(tid int, why *skip) error {
	c.watched[tid].unfit = true
	c.rejection = why
	return notNow(why.Detail)
}

func (c *chooser) giveUp(threads []thread, awaitsTimeout bool) error {
	switch {
	case c.rejection != nil:
		return c.rejection
	case len(threads) == 0:
		return os.ErrNotExist
	case awaitsTimeout:
		return skipf(TimedWait, "a stop would put off the parent's timeout, so the collector waits until the parent wakes up")
	case c.spares(threads[0]):
		return notNow("the only threads at rest are those that get the parent's signals, so the collector waits until another is, or a limit is passed")
	case threads[0].effect == postpones:
		return notNow("a stop would put off the parent's timeout, so the collector waits until it sees the parent wake up")
	case threads[0].effect == unknown && !c.urgent:
		return notNow("the parent is running, perhaps in a call that a stop would cut short, so the collector waits until it rests, or a limit is passed")
	case threads[0].effect == unknown:
		return notNow("the parent is busy in the kernel or with large reads or writes, which a stop could cut short")
	case threads[0].effect < postpones:
		return notNow("stopping the parent would let through a signal that it is holding back")
	default:
		return notNow("every thread of the parent is in a system call that a stop could cut short, such as number " + strconv.Itoa(threads[0].call.number))
	}
}

// candidates returns threads, the best first. It stays with the last choice while
// that may still be on its way back to sleep.
func (c *chooser) candidates(waited time.Duration) ([]thread, error) {
	tids := []int{c.current.tid}
	if c.current.tid == 0 || waited > lastResort/2 {
		var err error
		if tids, err = procfs.Tasks(c.pid); err != nil {
			return nil, err
		}
		c.threads = len(tids)
		rand.Shuffle(len(tids), func(i, j int) { tids[i], tids[j] = tids[j], tids[i] })
	}
	var threads []thread
	for _, tid := range tids[:min(len(tids), maxCandidates)] {
		t, err := readThread(c.pid, tid)
		if procfs.Gone(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if c.watched[tid] == nil {
			c.watched[tid] = &watched{exposed: tid == c.pid || hasChildren(c.pid, tid)}
		}
		if w := c.watched[tid]; !w.unfit {
			if t.onDescriptor() && w.observation.options != nil {
				t.timeout = w.observation.options.timeout
			}
			t.cost = cost(t.wait, w.exposed)
			threads = append(threads, t)
		}
	}
	slices.SortFunc(threads, func(a, b thread) int { return cmp.Or(a.cost-b.cost, b.tid-a.tid) })
	return threads, nil
}

// cost ranks threads; lower is better. A thread is exposed if the kernel directs
// the process's signals to it: the main thread, or one with children. While such a
// thread is traced, the kernel queues even ignored signals, and wakes another
// thread for them.
func cost(w wait, exposed bool) int {
	n := 4 * int(w.effect)
	switch {
	case exposed && w.effect == resumes:
		return 4*int(mendable) + 1
	case exposed:
		return n + 2
	default:
		return n
	}
}

// spares reports whether to avoid an exposed thread (see cost) because no limit
// has been passed yet. During a stop, its signals would go to another thread and
// interrupt that thread's call.
func (c *chooser) spares(t thread) bool {
	return !c.urgent && c.threads > 1 && c.watched[t.tid].exposed
}

func hasChildren(pid, tid int) bool {
	file, err := os.Open(procfs.TaskPath(pid, tid, "children"))
	if err != nil {
		return false
	}
	defer file.Close()
	n, _ := file.Read(make([]byte, 1))
	return n > 0
}

// admit reports whether t may be stopped now.
func (c *chooser) admit(t thread, waited time.Duration) (bool, error) {
	status, err := procfs.ReadStatus(t.tid)
	if err = cmp.Or(err, checkUntraced(status), checkThread(status)); err != nil {
		return false, err
	}
	w := c.watched[t.tid]
	switch {
	case c.spares(t), t.effect == unknown && !c.urgent:
		return false, nil
	case t.effect == unknown:
		return w.checkComputes(c.pid, t.tid)
	case t.effect == harms:
		w.transfers = w.transfers || isTransfer(t.call.number)
		return false, nil
	case status.State != 'S' || t.masked && holdsBackSignal(status):
		return false, nil
	case t.effect == postpones:
		return c.admitTimed(t, w, status.Sleeps, waited), nil
	default:
		return true, nil
	}
}

// usage is how a thread has spent its time.
type usage struct {
	userTicks        uint64
	bytes, transfers int // of read and write calls
}

// computesSince reports whether a running thread is at work in its own code,
// rather than in transfers long enough for a stop to cut them short.
func (u usage) computesSince(before usage) bool {
	const page = 4096
	return u.userTicks >= before.userTicks+2 && u.bytes-before.bytes <= page*(u.transfers-before.transfers)
}

func (w *watched) checkComputes(pid, tid int) (bool, error) {
	if w.transfers {
		return false, nil
	}
	stat, err := procfs.ReadTaskStat(pid, tid)
	if err != nil {
		return false, err
	}
	io, _ := procfs.ReadFile(procfs.TaskPath(pid, tid, "io")) // not in every kernel
	now := usage{
		userTicks: stat.UserTicks,
		bytes:     procfs.Field(io, "rchar:") + procfs.Field(io, "wchar:"),
		transfers: procfs.Field(io, "syscr:") + procfs.Field(io, "syscw:"),
	}
	if w.usage == nil {
		w.usage = &now
	}
	return now.computesSince(*w.usage), nil
}
