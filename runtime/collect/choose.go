package collect

import (
	"bytes"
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
	// shortPatience is how long the helper looks for a thread when none shows
	// promise, and longPatience when one only has to wake up or to be watched.
	shortPatience = 200 * time.Millisecond
	longPatience  = 2500 * time.Millisecond
	// shortTimeout is the longest timeout that the helper sits out.
	shortTimeout = 2 * time.Second
	// lastResort is how long it looks before it puts off a longer one.
	lastResort = 50 * time.Millisecond
	// maxCandidates is how many threads it looks at in one round.
	maxCandidates = 128
)

// thread is one of the parent's, as last seen.
type thread struct {
	tid  int
	call call
	wait
	cost int
}

// watched is what earlier looks have shown of a thread.
type watched struct {
	exposed bool // see cost
	unfit   bool

	asleep   bool   // the previous look found it in a timed wait,
	switches uint64 // after so many voluntary context switches

	usage     *usage // at the first look that found it running
	transfers bool   // it has been seen in a transfer that a stop would cut short
}

// chooser finds a thread that can be stopped without anyone noticing.
type chooser struct {
	pid     int
	memory  *model.Tracing
	watched map[int]*watched
	urgent  bool // there is no time to sit out a timeout

	current   thread    // the last choice
	windowEnd time.Time // until when its timeout may be restarted
	rejection *skip     // why a thread was last found unfit
}

func readThread(pid, tid int) (thread, error) {
	s, err := procfs.ReadSyscall(pid, tid)
	if err != nil {
		return thread{}, err
	}
	c := call{s.Number, s.Args, s.SP, s.PC}
	if c.number >= 0 && c.pc == 0 { // a worker of io_uring's, which never runs user code
		c.number = procfs.NoSyscall
	}
	return thread{tid: tid, call: c, wait: classify(c, tracee(tid))}, nil
}

// choose waits for a good moment, and returns its thread.
func (c *chooser) choose() (thread, error) {
	for _, w := range c.watched {
		w.asleep = false // our own stop is no waking up
	}
	for start := time.Now(); !cancelled(); {
		round := time.Now()
		waited := round.Sub(start)
		threads, err := c.candidates(waited)
		if err != nil {
			return thread{}, err
		}
		patience := shortPatience
		for _, t := range threads {
			ok, err := c.admit(t, waited)
			if err != nil && !procfs.Gone(err) {
				return thread{}, err
			}
			if ok {
				c.current = t
				return t, nil
			}
			if t.effect == unknown || t.effect == postpones && t.timeout <= shortTimeout {
				patience = longPatience
			}
		}
		if waited > patience {
			return thread{}, c.giveUp(threads)
		}
		time.Sleep(max(time.Millisecond, min(5*time.Since(round), lastResort)))
	}
	return thread{}, errInterrupted
}

// reject rules out a thread for what a stop has shown. Another may do.
func (c *chooser) reject(tid int, why *skip) error {
	c.watched[tid].unfit, c.rejection = true, why
	return notNow(why.Detail)
}

func (c *chooser) giveUp(threads []thread) error {
	switch {
	case c.rejection != nil:
		return c.rejection
	case len(threads) == 0:
		return os.ErrNotExist
	case threads[0].effect == postpones:
		return notNow("stopping the parent would put off its timeout once more")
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
			t.cost = cost(t.wait, w.exposed)
			threads = append(threads, t)
		}
	}
	slices.SortFunc(threads, func(a, b thread) int { return cmp.Or(a.cost-b.cost, b.tid-a.tid) })
	return threads, nil
}

// cost ranks threads. One is exposed if the process's signals are addressed to
// it: the main thread, or one with children. While it is traced the kernel
// queues even the ignored ones, and wakes another thread for them.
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
	data, err := procfs.ReadFile(procfs.Path(t.tid, "status"))
	if err != nil {
		return false, err
	}
	status, err := procfs.ParseStatus(data)
	if err = cmp.Or(err, checkUntraced(status), checkThread(status)); err != nil {
		return false, err
	}
	w := c.watched[t.tid]
	switch {
	case t.effect == unknown:
		return w.checkComputes(c.pid, t.tid)
	case t.effect == harms:
		w.transfers = w.transfers || isTransfer(t.call.number)
		return false, nil
	case status.State != 'S' || t.masked && holdsBackSignal(status):
		return false, nil
	case t.effect == postpones:
		return c.admitTimed(t, w, switches(data), waited), nil
	default:
		return true, nil
	}
}

// admitTimed decides on a wait whose timeout a stop restarts. That costs
// nothing if the wait has only just begun. A wait too long to sit out is put
// off all the same, but only once. Either opens a window for further stops, by
// this helper or a later one; after it, that wait is left to end.
func (c *chooser) admitTimed(t thread, w *watched, switches uint64, waited time.Duration) bool {
	if t.tid == c.current.tid && time.Now().Before(c.windowEnd) {
		return true
	}
	justBegun := w.asleep && switches != w.switches
	w.asleep, w.switches = true, switches
	last, everPutOff := c.memory.PutOff[t.tid]
	switch socket := t.timeout == 0; {
	case switches <= last.Switches && time.Now().Before(last.WindowEnd):
		c.windowEnd = last.WindowEnd
		return true
	case justBegun:
	case socket && !everPutOff: // only a stop shows whether it has a timeout
	case (c.urgent || (socket || t.timeout > shortTimeout) && waited > lastResort) && switches > last.Switches:
	default:
		return false
	}
	c.windowEnd = time.Now().Add(cmp.Or(t.timeout/4, lastResort))
	return true
}

// usage is how a thread has spent its time.
type usage struct {
	userTicks        uint64
	bytes, transfers uint64 // of read and write calls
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
		bytes:     counter(io, "rchar:") + counter(io, "wchar:"),
		transfers: counter(io, "syscr:") + counter(io, "syscw:"),
	}
	if w.usage == nil {
		w.usage = &now
	}
	return now.computesSince(*w.usage), nil
}

func switches(status []byte) uint64 { return counter(status, "\nvoluntary_ctxt_switches:") }

// counter returns the number that follows key, or 0.
func counter(data []byte, key string) uint64 {
	_, rest, _ := bytes.Cut(data, []byte(key))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	n, _ := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 64)
	return n
}
