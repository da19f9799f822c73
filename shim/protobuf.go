package shim

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/shim/api"
)

// This file puts the model into the terms of shim/api.

func censusOf(c *model.Census) *api.Census {
	pids := func(p model.Pids) *api.Pids {
		return &api.Pids{Used: p.Used, Limit: p.Limit, FailedForks: p.FailedForks, Lent: p.Lent}
	}
	out := &api.Census{
		Zombies: uint32(c.Zombies), ContainerPids: pids(c.Pids), PodPids: pids(c.PodPids),
		Truncated: c.Truncated, ForkRecordError: c.ForkRecordError, LoanError: c.LoanError,
	}
	for _, p := range c.Parents {
		out.Parents = append(out.Parents, parentOf(p))
	}
	return out
}

func collectionOf(c model.Collection) *api.CollectResponse {
	out := &api.CollectResponse{Zombies: uint32(c.Zombies), Due: uint32(c.Due), Collected: uint32(c.Collected)}
	for _, p := range c.Parents {
		out.Collections = append(out.Collections, &api.Collection{Parent: parentOf(p.Pile), Collected: uint32(p.Collected)})
	}
	return out
}

func parentOf(p model.Pile) *api.Parent {
	out := &api.Parent{
		HostPid: uint32(p.HostPID), Pid: uint32(p.PID), Name: p.Name, Zombies: uint32(p.Zombies),
		DeadFor: durationpb.New(time.Duration(p.DeadForSeconds * float64(time.Second)).Round(time.Millisecond)),
		Due:     uint32(p.Due), Reason: p.Reason, Detail: p.Detail, Shape: p.Shape, FromStartup: p.FromStartup,
		Evidence: countsOf(p.Evidence), UnprovenFailures: uint32(p.UnprovenFailures), PerMinute: p.PerMinute,
	}
	for _, c := range p.Children {
		out.Children = append(out.Children, &api.Children{Name: c.Name, Count: uint32(c.Count), Failed: uint32(c.Failed), Killed: uint32(c.Killed)})
	}
	if p.Skip != nil {
		out.Skip = &api.Skip{Reason: string(p.Skip.Reason), Detail: p.Skip.Detail}
	}
	return out
}

func countsOf(byEvidence map[model.Evidence]uint64) map[string]uint64 {
	out := make(map[string]uint64, len(byEvidence))
	for evidence, n := range byEvidence {
		out[string(evidence)] = n
	}
	return out
}

func exitsOf(exits []model.Exit) []*api.Exit {
	out := make([]*api.Exit, len(exits))
	for i, e := range exits {
		out[i] = exitOf(e)
	}
	return out
}

func exitOf(e model.Exit) *api.Exit {
	code, signal := model.Decode(e.Status)
	return &api.Exit{
		ContainerId: e.ContainerID, By: string(e.By), Pid: uint32(e.InnerPID), Name: e.Name, Parent: e.ParentName,
		Status: uint32(code), Signal: uint32(signal), Time: timestamppb.New(e.Time), Evidence: string(e.Evidence),
	}
}
