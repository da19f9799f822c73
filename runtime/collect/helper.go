package collect

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/internal/evidence"
)

const (
	// batchSize is the most children of one stop; stopBudget usually ends it sooner.
	batchSize = 48
	// maxMisses is how many bad moments in a row the helper puts up with.
	maxMisses = 10
)

// stallLimit ends a helper that waits for a thread, or for its memory, in
// vain. It allows for a container that has used up its CPU quota.
var stallLimit = 5 * time.Second

// job is the helper's work on one Request.
type job struct {
	order
	depth    int // of the parent's PID namespace below ours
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
	for orders := json.NewDecoder(os.Stdin); ; {
		var j job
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
	if j.Kernel == nil {
		// Without an answer this job assumes the worst, and the next one asks again.
		progress()
		if kernel, err := Probe(); err == nil {
			j.Kernel = &kernel
			send(report{Kernel: j.Kernel})
		}
	}
	j.chooser = chooser{progress: progress, pid: j.Parent.PID, memory: &j.Memory, urgent: j.Urgent, until: until, watched: map[int]*watched{}}
	var batch []child
	for misses := 0; ; {
		progress()
		batch = j.fill(batch)
		if len(batch) == 0 {
			return j.leftover
		}
		if err := checkNotFrozen(j.Cgroup); err != nil {
			return err
		}
		thread, err := j.chooser.choose()
		if err != nil {
			return err
		}
		progress()
		send(report{Trying: hostPIDs(batch), Thread: thread.tid})
		l := borrowing{job: j, thread: thread, batch: batch}
		err = onDisposableThread(l.run)
		send(report{Collected: l.collected, Memory: l.learned})
		if len(l.batch) < len(batch) {
			misses = 0
		}
		batch = l.batch
		if err != nil {
			misses++
			if misses > maxMisses && j.chooser.rejection != nil {
				return j.chooser.rejection
			}
			if misses > maxMisses || !worthAnotherTry(explain(err, j.Parent)) {
				return err
			}
		}
		time.Sleep(stopBudget) // let the thread run for at least half of the time
	}
}

func worthAnotherTry(s *skip) bool { return s.Reason == NoSafeMoment || s.Reason == Changed }

// fill tops the batch up with children that are still what the census saw.
func (j *job) fill(batch []child) []child {
	for len(batch) < batchSize && len(j.Children) > 0 {
		next := j.Children[0]
		j.Children = j.Children[1:]
		if c, err := findChild(next, j.Parent.PID, j.depth); j.accept(err) {
			batch = append(batch, c)
		}
	}
	return batch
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
