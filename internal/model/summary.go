package model

// The types of this file are a Snapshot as it leaves the process: small whatever
// the container holds, and with clean text. They are reapctl's JSON output, so
// fields are only ever added. shim/api/reap.proto explains each.

// The bounds on text, in bytes.
const (
	MaxName     = 64 // the kernel's 15 bytes, each of them escaped
	MaxSentence = 1024
)

// The shapes of a leak.
const (
	Neglected = "neglected"
	Orphans   = "orphans"
	Either    = "orphans-or-neglected"
)

// Census sums up a container's zombies.
type Census struct {
	Zombies   int    `json:"zombies"`
	Truncated bool   `json:"truncated,omitempty"`
	Parents   []Pile `json:"parents"`
	Pids      Pids   `json:"pids"`
	PodPids   Pids   `json:"pod_pids,omitzero"`
	// ForkRecordError says why the kernel's record of forks cannot be read.
	ForkRecordError string `json:"fork_record_error,omitempty"`
	// LoanError says why the last loan of pids could not be made.
	LoanError string `json:"loan_error,omitempty"`
	// WaitedAfterAll counts the zombies that a rehearsal would have collected, and
	// that their parent has waited for since.
	WaitedAfterAll uint64 `json:"waited_after_all,omitempty"`
	// Cleared sums up what the collector has taken, with a Pile for each name of
	// parent and child. Its figures count the zombies that have gone.
	Cleared []Pile  `json:"cleared,omitempty"`
	Ceiling Ceiling `json:"ceiling,omitzero"`
}

// Ceiling is the tightest limit on zombies other than the container's and the
// pod's pids: memory, `ulimit -u`, or pids that are shared with other pods.
type Ceiling struct {
	// Name is a phrase, such as "a memory limit of 64 MiB".
	Name string `json:"name"`
	// Room is about how many more zombies fit.
	Room   int  `json:"room"`
	Memory bool `json:"memory,omitempty"`
}

// Held is Zombies, or 0 where there is no census.
func (c *Census) Held() int {
	if c == nil {
		return 0
	}
	return c.Zombies
}

// WouldCollect sums up the piles' forecasts.
func (c *Census) WouldCollect() (n int) {
	if c == nil {
		return 0
	}
	for _, p := range c.Parents {
		if p.Forecast != nil {
			n += p.Forecast.WouldCollect
		}
	}
	return n
}

// Tightest returns the pids limit with the least room, and whether it is the
// pod's. Without any limit it returns the container's usage.
func (c *Census) Tightest() (pids Pids, pod bool) {
	room := func(p Pids) int64 { return int64(p.Limit) - int64(p.Used) }
	if c.PodPids.Limit > 0 && (c.Pids.Limit == 0 || room(c.PodPids) < room(c.Pids)) {
		return c.PodPids, true
	}
	return c.Pids, false
}

// Pids is the state of a pids cgroup. A Limit of 0 is none.
type Pids struct {
	Used        uint64 `json:"used"`
	Limit       uint64 `json:"limit"`
	FailedForks uint64 `json:"failed_forks"`
	// Lent is how many pids the collector has added to Limit for now.
	Lent uint64 `json:"lent,omitempty"`
}

// Pile sums up one parent's zombies, and what is done about them.
type Pile struct {
	PID            int        `json:"pid"`
	HostPID        int        `json:"host_pid"`
	Name           string     `json:"name"`
	Zombies        int        `json:"zombies"`
	Shape          string     `json:"shape"`
	FromStartup    bool       `json:"from_startup"`
	Children       []Children `json:"children"`
	DeadForSeconds float64    `json:"dead_for_seconds"`
	Due            int        `json:"due"`
	Reason         string     `json:"reason,omitempty"`
	Detail         string     `json:"detail,omitempty"`
	Skip           *Skip      `json:"skip,omitempty"`
	// Evidence counts the zombies for which there is some.
	Evidence map[Evidence]uint64 `json:"evidence,omitempty"`
	// UnprovenFailures counts the failed children for which there is none.
	UnprovenFailures int `json:"unproven_failures,omitempty"`
	// PerMinute is how fast its zombies were started, the collected ones included.
	PerMinute float64 `json:"per_minute,omitempty"`
	// SpanSeconds is the time from the start of its first zombie to that of its last.
	SpanSeconds float64 `json:"span_seconds,omitempty"`
	// Forecast is set under report-only.
	Forecast *Forecast `json:"forecast,omitempty"`
	Source
	Origin
}

// Forecast says what would have become of a pile without report-only.
type Forecast struct {
	WouldCollect int    `json:"would_collect"`
	Reason       string `json:"reason"`
	Detail       string `json:"detail"`
}

// Source is what is known of the source code of a parent's program.
type Source struct {
	// Language is a code such as "go" or "python"; empty if it is not known.
	Language string `json:"language,omitempty"`
	// Starts are the places where it starts a child, the likeliest to leak first.
	Starts []CallSite `json:"starts,omitempty"`
}

// CallSite is one call in a program's source code.
type CallSite struct {
	Callee   string `json:"callee"`
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
	// Own says that it is in the program's own module.
	Own bool `json:"own,omitempty"`
}

// Children are a parent's zombies of one name.
type Children struct {
	Name   string `json:"name"`
	Count  int    `json:"count"`
	Failed int    `json:"failed"`
	Killed int    `json:"killed"`
}

// Collection sums up a collection that an operator asked for.
type Collection struct {
	Zombies   int             `json:"zombies"`
	Due       int             `json:"due"`
	Collected int             `json:"collected"`
	Parents   []CollectedPile `json:"parents"`
}

// CollectedPile is a pile as it was before a collection, and what it lost.
type CollectedPile struct {
	Pile
	Collected int `json:"collected"`
}
