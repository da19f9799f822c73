package inventory

import (
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/shim/api"
)

// This file takes a shim's answers back into the model.

// ExitOf converts an exit.
func ExitOf(e *api.Exit) Exit {
	return Exit{
		Time: e.GetTime().AsTime(), By: e.GetBy(), PID: int(e.GetPid()), Name: e.GetName(),
		Parent: e.GetParent(), Status: int(e.GetStatus()), Signal: int(e.GetSignal()), Evidence: model.Evidence(e.GetEvidence()),
	}
}

func pileOf(p *api.Parent) model.Pile {
	out := model.Pile{
		PID: int(p.GetPid()), HostPID: int(p.GetHostPid()), Name: p.GetName(),
		Zombies: int(p.GetZombies()), Shape: p.GetShape(), FromStartup: p.GetFromStartup(),
		DeadForSeconds: p.GetDeadFor().AsDuration().Truncate(time.Millisecond).Seconds(),
		Due:            int(p.GetDue()), Reason: p.GetReason(), Detail: p.GetDetail(),
		Evidence: countsOf(p.GetEvidence()), UnprovenFailures: int(p.GetUnprovenFailures()), PerMinute: p.GetPerMinute(),
	}
	for _, c := range p.GetChildren() {
		out.Children = append(out.Children, model.Children{Name: c.GetName(), Count: int(c.GetCount()), Failed: int(c.GetFailed()), Killed: int(c.GetKilled())})
	}
	if skip := p.GetSkip(); skip != nil {
		out.Skip = &model.Skip{Reason: model.SkipReason(skip.GetReason()), Detail: skip.GetDetail()}
	}
	return out
}

func censusOf(c *api.Census) *model.Census {
	pids := func(p *api.Pids) model.Pids {
		return model.Pids{Used: p.GetUsed(), Limit: p.GetLimit(), FailedForks: p.GetFailedForks(), Lent: p.GetLent()}
	}
	out := &model.Census{
		Zombies: int(c.GetZombies()), Truncated: c.GetTruncated(), Parents: []model.Pile{}, ForkRecordError: c.GetForkRecordError(),
		Pids: pids(c.GetContainerPids()), PodPids: pids(c.GetPodPids()), LoanError: c.GetLoanError(),
	}
	for _, p := range c.GetParents() {
		out.Parents = append(out.Parents, pileOf(p))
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
	c.Totals = &model.Totals{
		ReapedByInit: from.GetReapedByInit(), ReapedByShim: from.GetReapedByShim(), Collected: from.GetCollected(),
		CollectedFailures: from.GetCollectedFailures(), CollectedOn: countsOf(from.GetCollectedOn()),
	}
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

// CollectionOf converts the answer to a collect.
func CollectionOf(r *api.CollectResponse) model.Collection {
	out := model.Collection{Zombies: int(r.GetZombies()), Due: int(r.GetDue()), Collected: int(r.GetCollected()), Parents: []model.CollectedPile{}}
	for _, c := range r.GetCollections() {
		out.Parents = append(out.Parents, model.CollectedPile{Pile: pileOf(c.GetParent()), Collected: int(c.GetCollected())})
	}
	return out
}

func countsOf(counts map[string]uint64) map[model.Evidence]uint64 {
	out := make(map[model.Evidence]uint64, len(counts))
	for evidence, n := range counts {
		out[model.Evidence(evidence)] = n
	}
	return out
}
