package model

import "time"

// Snapshot is a container's zombies at one moment. Every moment in it is a time
// since boot. Pids are those of the reader's PID namespace, and names are raw:
// pass them through text.Clean before showing them.
type Snapshot struct {
	Now time.Duration
	// Container and Pod are the two pids limits that are the container's own
	// business. Pod is zero outside a Kubernetes pod.
	Container, Pod Limit
	// Parents are the processes that hold zombies, the largest pile first.
	Parents []Parent
	// Departures are the zombies of the previous snapshot that a live parent
	// has collected since, by itself or with our help.
	Departures []Departure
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
	// DeadAtFailure is what Dead was then. It is 0 unless the limit is known
	// to have been full a few seconds before LastFailure.
	DeadAtFailure int
}
