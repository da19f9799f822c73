// Package record holds what reapctl finds, in the form of its JSON output. Package
// node makes the records, and package report prints them. Fields are only ever
// added, and shim/api/reap.proto explains those that come from a watcher.
package record

import (
	"cmp"
	"slices"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// Version is that of the JSON output. It rises only if a field changes its meaning.
const Version = 1

// Document is the JSON output of a command.
type Document[Container, Process any] struct {
	Version    int         `json:"version"`
	Containers []Container `json:"containers"`
	Host       []Process   `json:"host_processes,omitempty"`
	// Omitted counts what did not fit in an agent's answer.
	Omitted int `json:"omitted,omitempty"`
}

// NewDocument returns a document of this version.
func NewDocument[Container, Process any](containers []Container, host []Process) Document[Container, Process] {
	return Document[Container, Process]{Version: Version, Containers: append([]Container{}, containers...), Host: host}
}

// Kind says what a Target is.
type Kind int

// The kinds.
const (
	KindContainer Kind = iota
	KindUnit           // a systemd unit
	KindProcess        // one process, which an operator has named by its pid
)

// State says whether a Target has processes to look at.
type State string

// The states.
const (
	Running State = "running"
	Stopped State = "stopped"
	Unknown State = "unknown" // being created, under a runtime that hides its processes, or unreadable
)

// Verdict says whether zombies need somebody's attention.
type Verdict string

// The verdicts, the worst first.
const (
	Leaking   Verdict = "leaking"   // they will not go unless somebody acts
	Holding   Verdict = "holding"   // the parent may yet wait for them, or they are a few that do not grow
	Contained Verdict = "contained" // reapshim removes them
)

// Verdicts lists the verdicts, the worst first.
var Verdicts = []Verdict{Leaking, Holding, Contained}

// OurShim is the Shim of a container under reapshim.
const OurShim = "reap"

// Target is whatever a census is taken of, with all that is known of it.
type Target struct {
	Identity
	Kind Kind `json:"-"`

	State State `json:"state"`
	PID   int   `json:"host_pid,omitempty"`
	// Error says what could not be read. The other fields hold the rest.
	Error string `json:"error,omitempty"`

	Shim        string             `json:"shim"`
	ShimVersion string             `json:"shim_version,omitempty"`
	ShimPanics  uint64             `json:"shim_panics,omitempty"`
	Init        model.InitDecision `json:"init"`
	Settings    *settings.Settings `json:"settings,omitempty"`
	ConfigError string             `json:"config_error,omitempty"`

	// Agent says that an agent watches it.
	Agent bool `json:"agent,omitempty"`
	// Refusal says why reapctl collects nothing here. Only explain and the agent
	// find that out.
	Refusal *model.Skip `json:"refusal,omitempty"`
	// Programs describes parents by their host pid. Only explain reads them.
	Programs map[int]Program `json:"programs,omitempty"`

	// Probes are its exec probes or its health check, where they are known.
	Probes []Probe `json:"probes,omitempty"`

	// Verdict is the worst of its findings'. Package report fills it in.
	Verdict Verdict `json:"verdict,omitempty"`

	// Totals is nil unless a watcher has answered.
	Totals        *model.Totals `json:"totals,omitempty"`
	RecentExits   []model.Exit  `json:"recent_exits,omitempty"`
	LastCollected *model.Exit   `json:"last_collected,omitempty"`

	// Census is nil unless it is running.
	*model.Census
}

// Program is what only explain shows of a parent. A command line may hold secrets,
// so it stays out of metrics and pod events.
type Program struct {
	Command string `json:"command"`
	// MaxProcesses is its `ulimit -u`; 0 if it has none, or is root's and so exempt.
	MaxProcesses uint64 `json:"max_processes,omitempty"`
	UID          int    `json:"uid,omitempty"`
}

// Ours reports whether the container runs under reapshim.
func (t Target) Ours() bool { return t.Shim == OurShim }

// ShimStandsBy reports whether our shim has said that it acts as the stock one,
// because the node's config is broken or disables it.
func (t Target) ShimStandsBy() bool {
	return t.Ours() && (t.ConfigError != "" || t.Settings != nil && t.Settings.Disabled)
}

// Watched reports whether an agent or our shim applies the policy to it.
func (t Target) Watched() bool { return t.Agent || t.Ours() && !t.ShimStandsBy() }

// Collected counts the zombies that its watcher has collected.
func (t Target) Collected() uint64 {
	if t.Totals == nil {
		return 0
	}
	return t.Totals.Collected
}

// Rehearses reports whether its watcher only forecasts, under report-only.
func (t Target) Rehearses() bool { return t.Settings != nil && t.Settings.Rehearsal != "" }

// Misjudged reports whether a rehearsal would have taken statuses that a parent
// then asked for.
func (t Target) Misjudged() bool { return t.Census != nil && t.WaitedAfterAll > 0 }

// Leaks reports whether it has zombies to tell of: held, collected or misjudged.
func (t Target) Leaks() bool { return t.Held() > 0 || t.Collected() > 0 || t.Misjudged() }

// Inhabited returns the ids of the sandboxes that have a container.
func Inhabited(targets []Target) map[string]bool {
	ids := map[string]bool{}
	for _, t := range targets {
		if !t.Sandbox {
			ids[t.SandboxID] = true
		}
	}
	return ids
}

// IdleSandbox reports whether it is a sandbox with nothing to tell, in a pod that
// has other containers.
func (t Target) IdleSandbox(inhabited map[string]bool) bool {
	reaped := t.Totals != nil && (t.Totals.ReapedByInit > 0 || t.Totals.ReapedByShim > 0)
	return t.Sandbox && inhabited[t.ID] && !t.Leaks() && !reaped
}

// SortByZombies puts the largest pile first.
func SortByZombies(targets []Target) {
	slices.SortStableFunc(targets, func(a, b Target) int { return cmp.Compare(b.Held(), a.Held()) })
}
