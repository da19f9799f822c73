package record

import (
	"fmt"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// Status is the output of status.
type Status = Document[Target, HostProcess]

// ProcessIdentity names a process on the host. Its text is clean.
type ProcessIdentity struct {
	PID    int    `json:"host_pid"`
	Name   string `json:"name"`
	Unit   string `json:"unit,omitempty"`
	Cgroup string `json:"cgroup"`
	// Container is set only for a process that was asked for by its pid.
	Container *Identity `json:"container,omitempty"`
}

// Label returns the name that a person knows the process by.
func (i ProcessIdentity) Label() string { return fmt.Sprintf("%s[%d]", i.Name, i.PID) }

// HostProcess is a process outside any container, with its zombies.
type HostProcess struct {
	ProcessIdentity
	Error string `json:"error,omitempty"`
	*model.Census
	// Refused says that no command works on it, as on the host's PID 1.
	Refused bool `json:"-"`
}

// Explanation is what explain says of a Target.
type Explanation struct {
	Target
	Processes []Process `json:"processes"`
	Findings  []Finding `json:"findings"`
	// Risk is harm that orphans may do here although they leave no pile.
	Risk string `json:"risk,omitempty"`
	// Failed, Mistyped and EmptyPod are given with the first of a pod's containers.
	Failed   []Ended           `json:"failed_in_pod,omitempty"`
	Mistyped []string          `json:"mistyped_annotations,omitempty"`
	EmptyPod bool              `json:"empty_pod,omitempty"`
	Origins  []settings.Origin `json:"setting_origins,omitempty"`
}

// ProcessExplanation is the part of an Explanation that is about one process.
type ProcessExplanation struct {
	HostProcess
	Refusal   *model.Skip `json:"refusal,omitempty"`
	Processes []Process   `json:"processes"`
	Findings  []Finding   `json:"findings"`
}

// MaxTreeDepth bounds a tree of processes, whose depth a container chooses.
const MaxTreeDepth = 32

// Process is a live process in a tree.
type Process struct {
	PID     int           `json:"pid"`
	HostPID int           `json:"host_pid"`
	Name    string        `json:"name"`
	State   string        `json:"state"`
	Zombies []ZombieGroup `json:"zombies,omitempty"`
	// OtherZombies counts those beyond the largest groups.
	OtherZombies int       `json:"other_zombies,omitempty"`
	Children     []Process `json:"children,omitempty"`
	// Below counts the zombies here and in all descendants.
	Below int `json:"-"`
}

// ZombieGroup is a parent's zombies of one name and status.
type ZombieGroup struct {
	Name   string `json:"name"`
	Status int    `json:"status"`
	Signal int    `json:"signal,omitempty"`
	Count  int    `json:"count"`
}

// Finding is one leak, present or dealt with. Parents of one name whose zombies
// have one cause share a finding.
type Finding struct {
	Verdict Verdict `json:"verdict,omitempty"`
	Shape   string  `json:"shape"`
	// Program is the parent that holds or held the zombies, if there is one.
	Program string `json:"program,omitempty"`
	Zombies int    `json:"zombies"`
	What    string `json:"what"`
	Action  string `json:"action"`
	Fix     string `json:"fix"`

	// Command is the parent's command line.
	Command string `json:"command,omitempty"`
	// Outlook says how fast the pile grows, and which limit it will meet.
	Outlook string `json:"outlook,omitempty"`
	// Next is the command to run next, if there is one.
	Next string `json:"next,omitempty"`

	// Parents counts the processes that hold the zombies.
	Parents int `json:"parents,omitempty"`
	// Collected counts the zombies of this leak that have gone.
	Collected int `json:"collected,omitempty"`
	model.Origin
	// Probes are those that may have left the zombies.
	Probes []Probe `json:"probes,omitempty"`
	// Source is given only where the parent's own code may be at fault.
	model.Source
}

// Ended is a container of a pod that has ended, or has failed to start.
type Ended struct {
	Name     string `json:"name"`
	ExitCode int    `json:"exit_code"`
	Reason   string `json:"reason"`
	Message  string `json:"message,omitempty"`
}

// Outcome is what became of a container's zombies, or of one process's.
type Outcome struct {
	DryRun bool `json:"dry_run"`
	model.Collection
	Error string `json:"error,omitempty"`
	// CutShort says that the error came once collecting had begun, so that more
	// statuses may be gone than Collected says.
	CutShort bool `json:"cut_short,omitempty"`
}

// Collection is what collect says of a container.
type Collection struct {
	Identity
	Outcome
}

// ProcessCollection is what collect says of one process.
type ProcessCollection struct {
	ProcessIdentity
	Outcome
}

// Collections is the output of collect.
type Collections = Document[Collection, ProcessCollection]

// Event is an exit or a summary.
type Event struct {
	Container Identity    `json:"container"`
	Exit      *model.Exit `json:"exit,omitempty"`
	Summary   *Summary    `json:"summary,omitempty"`
}

// Summary stands for exits that are not listed one by one.
type Summary struct {
	Time  time.Time `json:"time"`
	By    model.By  `json:"by"`
	Count uint64    `json:"count"`
}
