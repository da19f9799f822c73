package inventory

import (
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// The types of this file are reapctl's JSON output: fields are only ever added.
// shim/api/reap.proto explains those that come from the shim.

// State says whether a container has processes to look at.
type State string

// The states.
const (
	Running State = "running"
	Stopped State = "stopped"
	Unknown State = "unknown" // being created, under a runtime that hides its processes, or unreadable
)

// Ours is the Shim of a container under reapshim.
const Ours = "reap"

// Identity names a container.
type Identity struct {
	ID        string     `json:"id"`
	Namespace string     `json:"namespace"`
	Pod       bundle.Pod `json:"pod,omitzero"`
	Name      string     `json:"name,omitempty"`
	Sandbox   bool       `json:"sandbox,omitempty"`
}

// Identify returns the names of a bundle's container.
func Identify(b bundle.Bundle) Identity {
	return Identity{ID: b.ID, Namespace: b.Namespace, Pod: b.Pod, Name: b.Name, Sandbox: b.Sandbox}
}

// Container is all that is known of one container.
type Container struct {
	Identity
	Bundle bundle.Bundle `json:"-"`

	State State `json:"state"`
	PID   int   `json:"host_pid,omitempty"`
	// Error says what could not be read. The other fields hold the rest.
	Error string `json:"error,omitempty"`

	Shim        string             `json:"shim"`
	ShimVersion string             `json:"shim_version,omitempty"`
	ShimPanics  uint64             `json:"shim_panics,omitempty"`
	Init        model.InitDecision `json:"init"`
	Settings    *Settings          `json:"settings,omitempty"`
	ConfigError string             `json:"config_error,omitempty"`

	// Agent says that the agent which made this reading watches the container.
	Agent bool `json:"agent,omitempty"`
	// Refusal says why reapctl itself collects nothing here. Only explain and the
	// agent find that out.
	Refusal *model.Skip `json:"refusal,omitempty"`
	// Programs describes parents by their host pid. Only explain reads them.
	Programs map[int]Program `json:"-"`
	// OneProcess says that the census is of the process PID alone.
	OneProcess bool `json:"-"`

	// Totals is nil unless our shim answered, or Agent is set.
	Totals        *model.Totals `json:"totals,omitempty"`
	RecentExits   []Exit        `json:"recent_exits,omitempty"`
	LastCollected *Exit         `json:"last_collected,omitempty"`

	// Census is nil unless the container is running.
	*model.Census
}

// ShimStandsBy reports whether our shim has said that it acts as the stock one,
// because the node's config was broken or disabled it when the container was created.
func (c Container) ShimStandsBy() bool {
	return c.Bundle.Ours && (c.ConfigError != "" || c.Settings != nil && c.Settings.Disabled)
}

// SettingsOf converts settings.
func SettingsOf(s settings.Settings) *Settings {
	return &Settings{
		Disabled: s.Disabled, LeftAlone: s.LeftAlone, Init: string(s.Init), Signals: string(s.Signals),
		Collect: string(s.Collect), GraceSeconds: s.Grace.Seconds(), MaxZombies: s.MaxZombies,
	}
}

// Settings are those in force.
type Settings struct {
	Disabled     bool    `json:"disabled"`
	LeftAlone    string  `json:"left_alone,omitempty"`
	Init         string  `json:"init"`
	Signals      string  `json:"signals"`
	Collect      string  `json:"collect"`
	GraceSeconds float64 `json:"grace_seconds"`
	MaxZombies   int     `json:"max_zombies"`
}

// Exit is one process that was reaped or collected.
type Exit struct {
	Time     time.Time      `json:"time"`
	By       string         `json:"by"`
	PID      int            `json:"pid"`
	Name     string         `json:"name,omitempty"`
	Parent   string         `json:"parent,omitempty"`
	Status   int            `json:"status"`
	Signal   int            `json:"signal,omitempty"`
	Evidence model.Evidence `json:"evidence,omitempty"`
}
