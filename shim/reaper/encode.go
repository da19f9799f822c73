package reaper

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
	"github.com/reapshim/reapshim/shim/api"
)

// This file puts the model into the terms of shim/api.

func encodeCensus(c *model.Census) *api.Census {
	pids := func(p model.Pids) *api.Pids {
		return &api.Pids{Used: p.Used, Limit: p.Limit, FailedForks: p.FailedForks, Lent: p.Lent}
	}
	out := &api.Census{
		Zombies: uint32(c.Zombies), ContainerPids: pids(c.Pids), PodPids: pids(c.PodPids),
		Truncated: c.Truncated, ForkRecordError: c.ForkRecordError, LoanError: c.LoanError, WaitedAfterAll: c.WaitedAfterAll,
	}
	for _, p := range c.Parents {
		out.Parents = append(out.Parents, encodePile(p))
	}
	for _, p := range c.Cleared {
		out.Cleared = append(out.Cleared, encodePile(p))
	}
	if c.Ceiling.Name != "" {
		out.Ceiling = &api.Ceiling{Name: c.Ceiling.Name, Room: uint64(c.Ceiling.Room), Memory: c.Ceiling.Memory}
	}
	return out
}

func encodeCollection(c model.Collection) *api.CollectResponse {
	out := &api.CollectResponse{Zombies: uint32(c.Zombies), Due: uint32(c.Due), Collected: uint32(c.Collected)}
	for _, p := range c.Parents {
		out.Collections = append(out.Collections, &api.Collection{Parent: encodePile(p.Pile), Collected: uint32(p.Collected)})
	}
	return out
}

func encodePile(p model.Pile) *api.Parent {
	out := &api.Parent{
		HostPid: uint32(p.HostPID), Pid: uint32(p.PID), Name: p.Name, Zombies: uint32(p.Zombies),
		DeadFor: encodeSeconds(p.DeadForSeconds), Span: encodeSeconds(p.SpanSeconds),
		Due: uint32(p.Due), Reason: p.Reason, Detail: p.Detail, Shape: p.Shape, FromStartup: p.FromStartup,
		Evidence: encodeCounts(p.Evidence), UnprovenFailures: uint32(p.UnprovenFailures), PerMinute: p.PerMinute,
		Language: p.Language, Cause: string(p.Cause),
	}
	for _, c := range p.Chains {
		out.Chains = append(out.Chains, &api.Chain{Names: c.Names, Exec: c.Exec})
	}
	for _, c := range p.Children {
		out.Children = append(out.Children, &api.Children{Name: c.Name, Count: uint32(c.Count), Failed: uint32(c.Failed), Killed: uint32(c.Killed)})
	}
	for _, c := range p.Starts {
		out.Starts = append(out.Starts, &api.CallSite{Callee: c.Callee, Function: c.Function, File: c.File, Line: uint32(c.Line), Own: c.Own})
	}
	if f := p.Forecast; f != nil {
		out.Forecast = &api.Forecast{WouldCollect: uint32(f.WouldCollect), Reason: f.Reason, Detail: f.Detail}
	}
	out.Skip = encodeSkip(p.Skip)
	return out
}

func encodeSeconds(seconds float64) *durationpb.Duration {
	return durationpb.New(time.Duration(seconds * float64(time.Second)).Round(time.Millisecond))
}

func encodeCounts(byEvidence map[model.Evidence]uint64) map[string]uint64 {
	out := make(map[string]uint64, len(byEvidence))
	for evidence, n := range byEvidence {
		out[string(evidence)] = n
	}
	return out
}

func encodeExits(exits []model.Exit) []*api.Exit {
	out := make([]*api.Exit, len(exits))
	for i, e := range exits {
		out[i] = encodeExit(e)
	}
	return out
}

func encodeExit(e model.Exit) *api.Exit {
	return &api.Exit{
		ContainerId: e.ContainerID, By: string(e.By), Pid: uint32(e.InnerPID), Name: e.Name, Parent: e.ParentName,
		Status: uint32(e.Status), Signal: uint32(e.Signal), Time: timestamppb.New(e.Time), Evidence: string(e.Evidence),
	}
}

func encodeSkip(s *model.Skip) *api.Skip {
	if s == nil {
		return nil
	}
	return &api.Skip{Reason: string(s.Reason), Detail: s.Detail}
}

func encodeSettings(s settings.Settings) *api.Settings {
	return &api.Settings{
		Disabled: s.Disabled, LeftAlone: sentence(s.LeftAlone), Init: string(s.Init), Signals: string(s.Signals),
		Collect: string(s.Collect), Grace: durationpb.New(s.Grace), MaxZombies: uint32(s.MaxZombies), Rehearsal: string(s.Rehearsal),
	}
}

// sentence also makes s valid UTF-8, without which protobuf refuses the answer.
func sentence(s string) string { return text.Clean(s, model.MaxSentence) }
