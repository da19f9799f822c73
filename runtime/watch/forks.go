package watch

import (
	"os"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/internal/evidence"
)

const (
	// forksLinger is how long the record of forks stays open after it has last
	// explained a zombie. It explains only processes that start while it is open.
	forksLinger = time.Hour
	// forksRetry spaces the attempts where the kernel refuses.
	forksRetry = 10 * time.Minute
)

// forkRecord keeps the kernel's record of forks open only for a container that
// leaks, because it slows the container's context switches.
type forkRecord struct {
	evidence.ForkRecord
	wanted    bool          // the last snapshot had zombies that it might explain
	explained time.Duration // when it last did
	tried     time.Duration
	err       error // of that attempt

	sample sample
}

// Close ends both records.
func (f *forkRecord) Close() {
	f.ForkRecord.Close()
	f.sample.close()
}

// adjust opens the record if it is wanted. It returns an error only from an
// attempt made in this call.
func (f *forkRecord) adjust(c *census.Census, s model.Snapshot, wanted bool) error {
	f.wanted = wanted
	for _, p := range s.Parents {
		for _, z := range p.Zombies {
			// Ignore zombies under a second old: PID 1 may be about to reap them.
			if z.Evidence == model.Adopted && s.Now > z.Died+time.Second {
				f.explained = s.Now
			}
		}
	}
	if !wanted || f.IsOpen() || f.err != nil && s.Now < f.tried+forksRetry {
		return nil
	}
	var dir string
	dir, f.err = c.CgroupDir("perf_event")
	if f.err == nil {
		f.err = f.Open(dir)
	}
	f.tried = s.Now
	return f.err
}

// poll empties the record's buffers, and closes it once it is of no more use.
func (f *forkRecord) poll(now time.Duration) (crowded bool) {
	if f.IsOpen() && !f.wanted && (f.explained == 0 || now > f.explained+forksLinger) {
		f.ForkRecord.Close()
	}
	crowded = f.sample.poll(now)
	return f.Read() || crowded
}

// CheckForkRecord returns why this node does not let the calling process record
// a container's forks, or nil if it does.
func CheckForkRecord() error {
	root := "/sys/fs/cgroup"
	for _, mount := range []string{root + "/unified", root + "/perf_event"} {
		if _, err := os.Stat(mount + "/cgroup.procs"); err == nil {
			root = mount
		}
	}
	var record evidence.ForkRecord
	defer record.Close()
	return record.Open(root)
}

// KernelHasPidfds reports whether Go programs here can give the evidence NoPidfd.
func KernelHasPidfds() bool { return evidence.KernelHasPidfds() }
