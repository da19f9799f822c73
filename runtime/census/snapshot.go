package census

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

const tick = time.Second / procfs.TicksPerSecond

// Now returns the time since boot. Every moment in this package is on that
// clock, because the kernel dates processes by it and nobody can set it.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}

// Snapshot is a container's zombies at one moment. Nothing changes it once it
// has been returned. Pids are those of the reader's PID namespace, and names
// are raw: pass them through text.Clean before showing them.
type Snapshot struct {
	Now time.Duration
	// Container and Pod are the two pids limits that are the container's own
	// business. Pod is zero outside a Kubernetes pod.
	Container, Pod Limit
	// Parents are the processes that hold zombies, the largest pile first.
	Parents []Parent
	// Truncated says that the container has more zombies or sub-cgroups than
	// a census follows.
	Truncated bool
	// Cost estimates the CPU time that the snapshot took from the number of
	// files read. Unlike a stopwatch it does not grow with the machine's load.
	Cost time.Duration
}

// Zombies returns the number of zombies in the snapshot.
func (s Snapshot) Zombies() int {
	n := 0
	for _, p := range s.Parents {
		n += len(p.Zombies)
	}
	return n
}

// Usage is how full a pids cgroup is. Threads and zombies count.
type Usage struct {
	Used int
	Max  int // 0 if there is no limit
}

// Reaches reports whether there is a limit and at least percent of it is used.
func (u Usage) Reaches(percent int) bool {
	return u.Max > 0 && u.Used*100 >= u.Max*percent
}

// Limit is a pids cgroup in more detail. For a pod without a limit it is zero.
type Limit struct {
	Usage
	// Dead is how many of the used pids belong to no live thread.
	Dead int
	// FailedForks counts the forks that a pids limit has refused in the cgroup.
	FailedForks int
	// LastFailure is when the census last saw FailedForks rise; 0 if never.
	LastFailure time.Duration
}

// Parent is a live process of the container that holds zombies.
type Parent struct {
	PID       int
	InnerPID  int    // as the container sees it
	StartTime uint64 // ticks since boot
	Name      string
	Cgroup    string // the content of /proc/PID/cgroup
	// LastWait is when the census last found one of its threads blocked in
	// wait4 or waitid; 0 if never. One look can miss a wait that lasts for
	// hours, because each SIGCHLD may wake the thread for a moment.
	LastWait time.Duration
	// LastStart is when its newest child, dead or alive, was started.
	LastStart time.Duration
	// LongestDelay is the longest that a child is known to have been dead
	// before this parent collected it by itself.
	LongestDelay time.Duration
	// Zombies are its dead children, the oldest first.
	Zombies []Zombie
}

// Zombie is a dead process that its parent has not waited for.
type Zombie struct {
	PID       int
	StartTime uint64 // ticks since boot
	Name      string
	Status    int // as wait4 would return it
	// Died is when the census first found it dead. The kernel keeps no time
	// of death, so the true one lies between Started and Died.
	Died time.Duration

	claimed bool
}

// Started returns when the process was forked.
func (z Zombie) Started() time.Duration { return time.Duration(z.StartTime) * tick }

// Failed reports whether the process ended other than by exit 0.
func (z Zombie) Failed() bool { return z.Status != 0 }
