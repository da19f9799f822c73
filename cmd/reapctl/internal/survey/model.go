package survey

import (
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/shim/api"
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

	// Totals is nil unless our shim answered.
	Totals        *Totals `json:"totals,omitempty"`
	RecentExits   []Exit  `json:"recent_exits,omitempty"`
	LastCollected *Exit   `json:"last_collected,omitempty"`

	// Census is nil unless the container is running.
	*Census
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

// Totals count exits since the container was created.
type Totals struct {
	ReapedByInit uint64 `json:"reaped_by_init"`
	ReapedByShim uint64 `json:"reaped_by_shim"`
	Collected    uint64 `json:"collected"`
}

// Census is a container's zombies now.
type Census struct {
	Zombies   int      `json:"zombies"`
	Truncated bool     `json:"truncated,omitempty"`
	Parents   []Parent `json:"parents"`
	Pids      Pids     `json:"pids"`
	PodPids   Pids     `json:"pod_pids,omitzero"`
}

// Pids is the state of a pids cgroup. A Limit of 0 is none.
type Pids struct {
	Used        uint64 `json:"used"`
	Limit       uint64 `json:"limit"`
	FailedForks uint64 `json:"failed_forks"`
}

// Parent is a live process that holds zombies.
type Parent struct {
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
}

// Children are a parent's zombies of one name.
type Children struct {
	Name   string `json:"name"`
	Count  int    `json:"count"`
	Failed int    `json:"failed"`
	Killed int    `json:"killed"`
}

// Skip says why zombies that were due are still there.
type Skip struct {
	Reason string `json:"reason"`
	Detail string `json:"detail"`
}

// Exit is one process that was reaped or collected.
type Exit struct {
	Time   time.Time `json:"time"`
	By     string    `json:"by"`
	PID    int       `json:"pid"`
	Name   string    `json:"name,omitempty"`
	Parent string    `json:"parent,omitempty"`
	Status int       `json:"status"`
	Signal int       `json:"signal,omitempty"`
}

// ExitOf converts an exit.
func ExitOf(e *api.Exit) Exit {
	return Exit{
		Time: e.GetTime().AsTime(), By: e.GetBy(), PID: int(e.GetPid()), Name: e.GetName(),
		Parent: e.GetParent(), Status: int(e.GetStatus()), Signal: int(e.GetSignal()),
	}
}

// ParentOf converts a parent.
func ParentOf(p *api.Parent) Parent {
	out := Parent{
		PID: int(p.GetPid()), HostPID: int(p.GetHostPid()), Name: p.GetName(),
		Zombies: int(p.GetZombies()), Shape: p.GetShape(), FromStartup: p.GetFromStartup(),
		DeadForSeconds: p.GetDeadFor().AsDuration().Truncate(time.Millisecond).Seconds(),
		Due:            int(p.GetDue()), Reason: p.GetReason(), Detail: p.GetDetail(),
	}
	for _, c := range p.GetChildren() {
		out.Children = append(out.Children, Children{c.GetName(), int(c.GetCount()), int(c.GetFailed()), int(c.GetKilled())})
	}
	if skip := p.GetSkip(); skip != nil {
		out.Skip = &Skip{skip.GetReason(), skip.GetDetail()}
	}
	return out
}

func censusOf(c *api.Census) *Census {
	pids := func(p *api.Pids) Pids { return Pids{p.GetUsed(), p.GetLimit(), p.GetFailedForks()} }
	out := &Census{
		Zombies: int(c.GetZombies()), Truncated: c.GetTruncated(), Parents: []Parent{},
		Pids: pids(c.GetContainerPids()), PodPids: pids(c.GetPodPids()),
	}
	for _, p := range c.GetParents() {
		out.Parents = append(out.Parents, ParentOf(p))
	}
	return out
}

// fill takes in the shim's answer.
func (c *Container) fill(shim *api.StatusResponse, from *api.Container) {
	c.ShimVersion, c.ShimPanics = shim.GetShimVersion(), shim.GetShimPanics()
	c.ConfigError = from.GetConfigError()
	c.Init = model.InitDecision{Injected: from.GetInit().GetInjected(), Reason: model.InitReason(from.GetInit().GetReason()), Detail: from.GetInit().GetDetail()}
	s := from.GetSettings()
	c.Settings = &Settings{
		Disabled: s.GetDisabled(), LeftAlone: s.GetLeftAlone(), Init: s.GetInit(), Signals: s.GetSignals(),
		Collect: s.GetCollect(), GraceSeconds: s.GetGrace().AsDuration().Seconds(), MaxZombies: int(s.GetMaxZombies()),
	}
	c.Totals = &Totals{from.GetReapedByInit(), from.GetReapedByShim(), from.GetCollected()}
	for _, e := range from.GetRecentExits() {
		c.RecentExits = append(c.RecentExits, ExitOf(e))
	}
	if e := from.GetLastCollected(); e != nil {
		c.LastCollected = new(ExitOf(e))
	}
	if census := from.GetCensus(); census != nil {
		c.State, c.Census = Running, censusOf(census)
	}
	if problem := from.GetCensusError(); problem != "" {
		c.Error = "the shim cannot take a census: " + problem
	}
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
