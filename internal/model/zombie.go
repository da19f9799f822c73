package model

import "time"

// Tick is the unit of a process's StartTime on every architecture that we support.
const Tick = 10 * time.Millisecond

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

	// ReportsLostStatus says that its runtime reports a status that has been
	// taken away as an error. Others may read it as success.
	ReportsLostStatus bool
	Source            Source

	// Origin is where most of its zombies came from.
	Origin Origin
	// Collected is when the zombies were started that it has lately lost to the collector.
	Collected Starts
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
	// Own says that the parent is known to have started it. It is only for the Origin.
	Own bool

	// Evidence says why the parent will never wait for it, if that is known.
	Evidence Evidence
	// EvidenceFrom is when the evidence begins to count. Until then the parent
	// has the chance to show that it reaps late. It is 0 if there is no such wait.
	EvidenceFrom time.Duration
}

// Proven reports whether there is evidence that counts at a moment.
func (z Zombie) Proven(now time.Duration) bool { return z.Evidence != "" && now >= z.EvidenceFrom }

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
