package reaper

import (
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/shim/api"
)

// This file takes the answers of shim/api back into the model.

// DecodeExit converts an exit.
func DecodeExit(e *api.Exit) model.Exit {
	return model.Exit{
		ContainerID: e.GetContainerId(), Time: e.GetTime().AsTime(), By: model.By(e.GetBy()), InnerPID: int(e.GetPid()), Name: e.GetName(),
		ParentName: e.GetParent(), Status: int(e.GetStatus()), Signal: int(e.GetSignal()), Evidence: model.Evidence(e.GetEvidence()),
	}
}

// DecodeSkip converts a skip, or nil.
func DecodeSkip(s *api.Skip) *model.Skip {
	if s == nil {
		return nil
	}
	return &model.Skip{Reason: model.SkipReason(s.GetReason()), Detail: s.GetDetail()}
}

func decodePile(p *api.Parent) model.Pile {
	out := model.Pile{
		PID: int(p.GetPid()), HostPID: int(p.GetHostPid()), Name: p.GetName(),
		Zombies: int(p.GetZombies()), Shape: p.GetShape(), FromStartup: p.GetFromStartup(),
		DeadForSeconds: p.GetDeadFor().AsDuration().Truncate(time.Millisecond).Seconds(),
		Due:            int(p.GetDue()), Reason: p.GetReason(), Detail: p.GetDetail(),
		Evidence: decodeCounts(p.GetEvidence()), UnprovenFailures: int(p.GetUnprovenFailures()), PerMinute: p.GetPerMinute(),
		SpanSeconds: p.GetSpan().AsDuration().Seconds(),
		Source:      model.Source{Language: p.GetLanguage()}, Origin: model.Origin{Cause: model.Cause(p.GetCause())},
	}
	for _, c := range p.GetChains() {
		out.Chains = append(out.Chains, model.Chain{Names: c.GetNames(), Exec: c.GetExec()})
	}
	for _, c := range p.GetChildren() {
		out.Children = append(out.Children, model.Children{Name: c.GetName(), Count: int(c.GetCount()), Failed: int(c.GetFailed()), Killed: int(c.GetKilled())})
	}
	for _, c := range p.GetStarts() {
		out.Starts = append(out.Starts, model.CallSite{Callee: c.GetCallee(), Function: c.GetFunction(), File: c.GetFile(), Line: int(c.GetLine()), Own: c.GetOwn()})
	}
	if f := p.GetForecast(); f != nil {
		out.Forecast = &model.Forecast{WouldCollect: int(f.GetWouldCollect()), Reason: f.GetReason(), Detail: f.GetDetail()}
	}
	out.Skip = DecodeSkip(p.GetSkip())
	return out
}

// DecodeCensus converts a census.
func DecodeCensus(c *api.Census) *model.Census {
	pids := func(p *api.Pids) model.Pids {
		return model.Pids{Used: p.GetUsed(), Limit: p.GetLimit(), FailedForks: p.GetFailedForks(), Lent: p.GetLent()}
	}
	out := &model.Census{
		Zombies: int(c.GetZombies()), Truncated: c.GetTruncated(), Parents: []model.Pile{}, ForkRecordError: c.GetForkRecordError(),
		Pids: pids(c.GetContainerPids()), PodPids: pids(c.GetPodPids()), LoanError: c.GetLoanError(), WaitedAfterAll: c.GetWaitedAfterAll(),
	}
	for _, p := range c.GetParents() {
		out.Parents = append(out.Parents, decodePile(p))
	}
	for _, p := range c.GetCleared() {
		out.Cleared = append(out.Cleared, decodePile(p))
	}
	ceiling := c.GetCeiling()
	out.Ceiling = model.Ceiling{Name: ceiling.GetName(), Room: int(ceiling.GetRoom()), Memory: ceiling.GetMemory()}
	return out
}

// DecodeSettings converts settings.
func DecodeSettings(s *api.Settings) *settings.Settings {
	return &settings.Settings{
		Disabled: s.GetDisabled(), LeftAlone: s.GetLeftAlone(), Init: settings.InitMode(s.GetInit()), Signals: settings.SignalMode(s.GetSignals()),
		Collect: settings.CollectMode(s.GetCollect()), Grace: s.GetGrace().AsDuration(), MaxZombies: int(s.GetMaxZombies()),
		Rehearsal: settings.CollectMode(s.GetRehearsal()),
	}
}

// DecodeTotals returns a container's totals.
func DecodeTotals(c *api.Container) *model.Totals {
	return &model.Totals{
		ReapedByInit: c.GetReapedByInit(), ReapedByShim: c.GetReapedByShim(), Collected: c.GetCollected(),
		CollectedFailures: c.GetCollectedFailures(), CollectedOn: decodeCounts(c.GetCollectedOn()),
	}
}

// DecodeCollection converts the answer to a collect.
func DecodeCollection(r *api.CollectResponse) model.Collection {
	out := model.Collection{Zombies: int(r.GetZombies()), Due: int(r.GetDue()), Collected: int(r.GetCollected()), Parents: []model.CollectedPile{}}
	for _, c := range r.GetCollections() {
		out.Parents = append(out.Parents, model.CollectedPile{Pile: decodePile(c.GetParent()), Collected: int(c.GetCollected())})
	}
	return out
}

func decodeCounts(counts map[string]uint64) map[model.Evidence]uint64 {
	out := make(map[model.Evidence]uint64, len(counts))
	for evidence, n := range counts {
		out[model.Evidence(evidence)] = n
	}
	return out
}
