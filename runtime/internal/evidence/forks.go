package evidence

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// maxForks bounds the table. Like every other loss of a record, a full table
	// only leaves a zombie without evidence.
	maxForks = 1 << 16
	// minSweep is the size from which ended processes are swept out of it.
	minSweep = 1024
	// sweepRest, for each entry swept, holds sweeping to about 1% of a core.
	sweepRest = 300 * time.Microsecond
)

// origin says who started a process, as far as its present parent is concerned.
type origin int

const (
	unsure origin = iota
	itself
	stranger
)

type fork struct {
	at     time.Duration
	forker int32
	// orphaned says that the forker has been seen to be dead.
	orphaned bool
}

// ForkRecord is the kernel's record of who started whom in one cgroup. The zero
// value is closed, and knows of no fork. It is not safe for concurrent use.
type ForkRecord struct {
	rings   []ring
	forks   map[int32]fork // by the child's pid
	sweepAt int
	rested  time.Time // when the last sweep's cost has been made up for
}

// Open starts to record the forks in a cgroup and below it. While it is open,
// each context switch into or out of the cgroup takes a little longer.
func (r *ForkRecord) Open(cgroupDir string) (err error) {
	if r.rings, err = openRings(cgroupDir, forksOnly); err != nil {
		return fmt.Errorf("open the kernel's record of forks: %w", err)
	}
	return nil
}

// IsOpen reports whether forks are being recorded.
func (r *ForkRecord) IsOpen() bool { return len(r.rings) > 0 }

// Close stops the recording. What it knows of processes that still exist stays.
func (r *ForkRecord) Close() {
	r.Read()
	closeRings(r.rings)
	r.rings = nil
	r.sweep()
}

// Read takes in the forks since the last call. It reports whether they came so
// fast that it should be called more often.
func (r *ForkRecord) Read() (crowded bool) {
	for _, ring := range r.rings {
		used := ring.drain(onFork(r.add))
		crowded = crowded || used > ring.size()/4
	}
	if len(r.forks) > max(r.sweepAt, minSweep) && time.Now().After(r.rested) {
		r.rested = time.Now().Add(time.Duration(len(r.forks)) * sweepRest)
		r.sweep()
	}
	return crowded
}

// add keeps the latest fork of a pid. Each CPU has a ring, so they come in any order.
func (r *ForkRecord) add(child, forker int32, at time.Duration) {
	if r.forks == nil {
		r.forks = map[int32]fork{}
	}
	if last, known := r.forks[child]; known && last.at < at || !known && len(r.forks) < maxForks {
		r.forks[child] = fork{at: at, forker: forker}
	}
}

func (r *ForkRecord) sweep() {
	maps.DeleteFunc(r.forks, func(pid int32, _ fork) bool {
		_, err := os.Lstat(procfs.Path(int(pid), "stat"))
		return errors.Is(err, os.ErrNotExist)
	})
	r.sweepAt = min(2*len(r.forks), maxForks-1)
	if len(r.forks) == 0 {
		r.forks = nil // a map never gives memory back
	}
}

// forker says who started z, whose parent is now parent, if that is on record.
func (r *ForkRecord) forker(z model.Zombie, parent int, cost *time.Duration) (_ origin, recorded bool) {
	f, known := r.forks[int32(z.PID)]
	// A record from outside the zombie's life is of another process with its pid.
	if !known || f.at < z.Started() || f.at > z.Died || f.forker <= 0 {
		return unsure, false
	}
	if int(f.forker) == parent {
		return itself, true
	}
	// A process is adopted only after its forker dies. If the forker is alive, it
	// used CLONE_PARENT to start the child for this parent, which may know the pid.
	if !f.orphaned {
		*cost += fileCost
		stat, err := procfs.ReadTaskStat(int(f.forker), int(f.forker))
		f.orphaned = procfs.Gone(err) || err == nil && (stat.Zombie() || time.Duration(stat.StartTime)*model.Tick > f.at)
		r.forks[int32(z.PID)] = f
	}
	if f.orphaned {
		return stranger, true
	}
	return unsure, true
}
