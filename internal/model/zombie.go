package model

import "time"

// Tick is the unit of a process's StartTime on every architecture that we support.
const Tick = 10 * time.Millisecond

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

// Parent is a live process of the container that holds zombies.
type Parent struct {
	PID       int
	InnerPID  int    // as the container sees it
	StartTime uint64 // ticks since boot
	Name      string
	Cgroup    string // the content of /proc/PID/cgroup
	Session   int    // 0 if its leader is outside the reader's PID namespace
	Threads   int
	// First says that it is a container's first process, which has led its
	// session from before it could start anything.
	First bool
	// LastStart is when its newest child, dead or alive, was started.
	LastStart time.Duration
	// Zombies are its dead children, the oldest first.
	Zombies []Zombie

	// The rest is its history, which one snapshot cannot show.

	// LastWait is when one of its threads was last found blocked in wait4 or
	// waitid; 0 if never. One snapshot can miss a wait that lasts for hours,
	// because each SIGCHLD may wake the thread for a moment.
	LastWait time.Duration
	// LongestDelay is the longest that a child is known to have been dead
	// before this parent collected it by itself.
	LongestDelay time.Duration
	// Convictions counts the separate times that it has had to be made to
	// collect zombies without evidence, since it last collected one late.
	Convictions int
	// DropsPidfds says that it has lost a child on the evidence NoPidfd, and
	// has not collected such a child by itself since.
	DropsPidfds bool
}

// Process returns the parent's identity.
func (p Parent) Process() Process { return Process{p.PID, p.StartTime} }

// Started returns when the parent was forked.
func (p Parent) Started() time.Duration { return time.Duration(p.StartTime) * Tick }

// Zombie is a dead process that its parent has not waited for.
type Zombie struct {
	PID       int
	StartTime uint64 // ticks since boot
	Name      string
	Status    int // as wait4 would return it
	// Died is when the census first found it dead. The kernel keeps no time
	// of death, so the true one lies between Started and Died.
	Died time.Duration

	Session int
	// NeverExeced says that it died as a copy of the process that forked it.
	NeverExeced bool
	// OfMainThread says that the kernel lists it as a child of the parent's
	// main thread, which is where adopted and inherited children are.
	OfMainThread bool

	// Evidence says why the parent will never wait for it, if that is known.
	Evidence Evidence
}

// Process returns the zombie's identity.
func (z Zombie) Process() Process { return Process{z.PID, z.StartTime} }

// Started returns when the process was forked.
func (z Zombie) Started() time.Duration { return time.Duration(z.StartTime) * Tick }

// Failed reports whether the process ended other than by exit 0.
func (z Zombie) Failed() bool { return z.Status != 0 }

// Departure is a zombie that has been collected.
type Departure struct {
	Zombie
	Parent Process
	// Delay is how long it had been dead, at least.
	Delay time.Duration
}
