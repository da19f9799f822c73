package model

import "time"

// Cause is a stable code that says how zombies came to their parent. It is for
// people: no zombie is collected on it.
type Cause string

// The causes. The empty one means that nothing shows which it is.
const (
	OwnChildren Cause = "own-children" // the parent started them
	Entrypoint  Cause = "entrypoint"   // it had them before it called exec
	Helpers     Cause = "helpers"      // orphans of a process that the workload started
	Exec        Cause = "exec"         // orphans of a command from outside, such as a probe
	LikelyExec  Cause = "likely-exec"  // orphans that look like those of such a command
	AnyOrphans  Cause = "orphans"      // orphans, and nothing shows whose
)

// Orphans reports whether the parent adopted the zombies.
func (c Cause) Orphans() bool { return c == Helpers || c == Exec || c == LikelyExec || c == AnyOrphans }

// Origin says where most of a pile's zombies came from.
type Origin struct {
	Cause Cause `json:"cause,omitempty"`
	// Chains are the ways that have led to such a zombie, for Helpers and Exec.
	Chains []Chain `json:"chains,omitempty"`
}

// Chain says who started whom. It holds names of programs, and never arguments.
type Chain struct {
	// Names ends with the zombie's. It begins with the parent's, or with the first
	// program of the command from outside.
	Names []string `json:"names"`
	// Exec lists the programs that the command from outside has itself run, in order.
	Exec []string `json:"exec,omitempty"`
}

// Starts sums up when some processes were started.
type Starts struct {
	Count       int
	First, Last time.Duration
}

// With returns the sum of two.
func (s Starts) With(other Starts) Starts {
	switch {
	case s.Count == 0:
		return other
	case other.Count == 0:
		return s
	}
	return Starts{s.Count + other.Count, min(s.First, other.First), max(s.Last, other.Last)}
}
