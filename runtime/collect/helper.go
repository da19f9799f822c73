package collect

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/internal/evidence"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// A batch is the children of one stop. A list cannot be cut short once stopBudget
	// has passed, so the size of a batch follows the length of the last stop.
	smallestBatch = 16
	largestBatch  = 48
	// maxMisses is how many bad moments in a row the helper puts up with.
	maxMisses = 10
)

// stallLimit ends a helper that waits for a thread, or for its memory, in
// vain. It allows for a container that has used up its CPU quota.
var stallLimit = 5 * time.Second

// job is the helper's work on one Request.
type job struct {
	order
	tracer   *tracer
	pids     procfs.PIDTranslator // for the parent's namespace
	open     []child              // those whose handles are open
	images   []image
	chooser  chooser
	leftover error // why some child was passed over
	runtime  evidence.Runtime
	lock     *os.File
}

// HelperMain is the helper process. It carries out one order after the other
// until its input ends, and does not return.
func HelperMain() {
	if len(os.Args) > 2 && os.Args[2] == subjectArg {
		subjectMain()
	}
	procfs.RelaxSysmon()
	var kept tracer
	for orders := json.NewDecoder(os.Stdin); ; {
		j := job{tracer: &kept}
		if err := orders.Decode(&j.order); errors.Is(err, io.EOF) {
			os.Exit(0)
		} else if err != nil {
			fmt.Fprintf(os.Stderr, "%s is for reapshim's own use: %v\n", HelperArg, err)
			os.Exit(2)
		}
		stalled := time.AfterFunc(stallLimit, func() {
			send(report{Done: true, Skip: skipf(Unresponsive, "the parent did not respond within %v", stallLimit)})
			os.Exit(0)
		})
		why := explain(j.run(func() { stalled.Reset(stallLimit) }), j.Parent)
		if !stalled.Stop() {
			select {} // the timer has fired, and will report and exit
		}
		_ = j.lock.Close()
		send(report{Done: true, Skip: why, Runtime: j.runtime})
	}
}

// send writes one report. It ignores errors: if the caller has gone, cancelled
// returns true and the job ends.
func send(r report) { _ = json.NewEncoder(os.Stdout).Encode(r) }

// cancelled reports whether the caller has closed our input, or has died.
func cancelled() bool {
	input := []unix.PollFd{{Fd: 0}}
	n, _ := unix.Poll(input, 0)
	return n > 0
}

func (j *job) run(progress func()) (err error) {
	if j.ReadRuntime {
		j.runtime, err = evidence.ReadRuntime(j.Parent.PID)
		return cmp.Or(err, checkAlive(j.Parent))
	}
	until := time.Now().Add(j.Patience)
	if err := j.prepare(); err != nil {
		return err
	}
	defer j.pids.Close()
	if j.Kernel == nil {
		// Without an answer this job assumes the worst, and the next one asks again.
		progress()
		if kernel, err := Probe(); err == nil {
			j.Kernel = &kernel
			send(report{Kernel: j.Kernel})
		}
	}
	j.chooser = chooser{progress: progress, pid: j.Parent.PID, memory: &j.Memory, urgent: j.Urgent, until: until, watched: map[int]*watched{}}
	defer j.keepOpen(nil)
	size := minBatch
	var room span // for a list, as the last stop found it
	var rested time.Time
	for misses := 0; ; {
		progress()
		j.fill(size)
		if len(j.open) == 0 {
			return j.leftover
		}
		if err := checkNotFrozen(j.Cgroup); err != nil {
			return err
		}
		pause(time.Until(rested))
		thread, err := j.chooser.choose()
		if err != nil {
			return err
		}
		progress()
		batch := j.open[:min(size, len(j.open))]
		send(report{Trying: hostPIDs(batch), Thread: thread.tid, List: [2]uint64{room.start, room.end}})
		l := borrowing{job: j, thread: thread, batch: batch, announced: room}
		err = j.tracer.run(l.run)
		rested = time.Now().Add(stopBudget) // let the thread run for at least half of the time
		send(report{Collected: l.collected, Memory: l.learned})
		if len(l.batch) < len(batch) {
			misses = 0
			size, room = l.nextBatch(len(batch) - len(l.batch))
		}
		j.keepOpen(slices.Concat(l.batch, j.open[len(batch):]))
		if err != nil {
			misses++
			if misses > maxMisses && j.chooser.rejection != nil {
				return j.chooser.rejection
			}
			if misses > maxMisses || !worthAnotherTry(explain(err, j.Parent)) {
				return err
			}
		}
	}
}

// nextBatch returns how many children should fit into the stop after this one, which
// has handled so many, and the room for their list if they are likely to go on one.
func (l *borrowing) nextBatch(handled int) (size int, room span) {
	size = handled * int(stopBudget) / int(max(l.length, 1))
	size = max(smallestBatch, min(size, largestBatch))
	capacity := listCapacity(l.room.size())
	if l.marker == 0 || capacity < minList {
		return size, span{}
	}
	return min(size, 1+capacity), l.room // the first child is not on the list
}

// pause is time.Sleep for short times, which Go would round up to a millisecond.
func pause(d time.Duration) {
	left := unix.NsecToTimespec(d.Nanoseconds())
	for d > 0 && errors.Is(unix.Nanosleep(&left, &left), unix.EINTR) {
	}
}

func worthAnotherTry(s *skip) bool { return s.Reason == NoSafeMoment || s.Reason == Changed }

// fill opens children that are still what the census saw, until size are open.
func (j *job) fill(size int) {
	for len(j.open) < size && len(j.Children) > 0 {
		next := j.Children[0]
		j.Children = j.Children[1:]
		if c, err := j.openChild(next); j.accept(err) {
			j.open = append(j.open, c)
		}
	}
}

// keepOpen closes the handles of all children but these.
func (j *job) keepOpen(children []child) {
	for _, c := range j.open {
		if !slices.Contains(children, c) {
			c.handle.Close()
		}
	}
	j.open = children
}

// accept reports whether a child passed a check, and notes why not.
func (j *job) accept(err error) bool {
	if err != nil && !errors.Is(err, errGone) {
		j.leftover = err
	}
	return err == nil
}

func hostPIDs(batch []child) []int {
	pids := make([]int, len(batch))
	for i, c := range batch {
		pids[i] = c.PID
	}
	return pids
}
