package model

import "time"

// Snapshot is a container's zombies at one moment. Every moment in it is a time
// since boot. Pids are those of the reader's PID namespace, and names are raw:
// pass them through text.Clean before showing them.
type Snapshot struct {
	Now time.Duration
	// Container and Pod are the pids limits of the container and of its pod. Pod is
	// zero outside a Kubernetes pod.
	Container, Pod Limit
	// Overruns are the limits that have been passed, of any kind.
	Overruns []Overrun
	// Room is how many more zombies fit under the limits that cannot be lent. It
	// is 0 if that is not known.
	Room int
	// Ceiling is the tightest of those limits, as last seen while there were zombies.
	Ceiling Ceiling
	// Parents are the processes that hold zombies, the largest pile first.
	Parents []Parent
	// Departures are the zombies of the previous snapshot that their parent has
	// reaped since. It is empty if a collector may have been at work meanwhile.
	Departures []Departure
	// Cleared is as in a Census. A watcher fills it in only for a report.
	Cleared []Pile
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
	Max  int // the operator's figure; 0 if there is no limit
	Lent int // how many pids a collector has added to it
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
	// Peak is the most pids that were ever in use; 0 if the kernel does not say.
	Peak int
}

// Least is the smallest number of zombies worth collecting to relieve the limit.
func (l Limit) Least() int { return max(l.Max/20, 1) }

// Overrun is a limit that has been passed: without a collector a fork would have
// failed by now, or is about to.
type Overrun struct {
	Detail string // a clause that names the limit
	// Excess is how many zombies have to go.
	Excess int
	// Margin is the part of Excess that only puts off the next collection.
	Margin int
	// Least is as for a Limit.
	Least      int
	ForkFailed bool
}
