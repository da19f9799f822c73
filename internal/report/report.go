// Package report puts a census into the API's terms. The shim does so for its
// containers and reapctl for those of other shims, so that both read alike.
// Whatever the container holds, the result is small and its text is clean.
package report

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/text"
	"github.com/reapshim/reapshim/runtime/watch"
	"github.com/reapshim/reapshim/shim/api"
)

// The bounds that shim/api promises.
const (
	MaxName     = 64
	MaxSentence = 1024
	maxParents  = 32
	maxChildren = 8
)

// The shapes of a leak.
const (
	Neglected = "neglected"
	Orphans   = "orphans"
	Either    = "orphans-or-neglected"
)

// startup is how long after its own start a parent may still have been the
// entrypoint script that later became it.
const startup = 3 * time.Second

// Census converts a snapshot. Findings are nil where no policy is at work.
func Census(s census.Snapshot, findings []watch.Finding) *api.Census {
	out := &api.Census{
		Zombies:       uint32(s.Zombies()),
		ContainerPids: pids(s.Container),
		PodPids:       pids(s.Pod),
		Truncated:     s.Truncated,
	}
	for i, p := range s.Parents[:min(len(s.Parents), maxParents)] {
		var finding watch.Finding
		if i < len(findings) {
			finding = findings[i]
		}
		finding.Parent = p
		out.Parents = append(out.Parents, parent(finding, s.Now))
	}
	return out
}

// Collection converts the outcomes of a manual collect.
func Collection(outcomes []watch.Outcome) *api.CollectResponse {
	out, now := &api.CollectResponse{}, census.Now()
	for i, o := range outcomes {
		out.Zombies += uint32(len(o.Parent.Zombies))
		out.Due += uint32(len(o.Take))
		out.Collected += uint32(o.Collected)
		if i < maxParents {
			out.Collections = append(out.Collections, &api.Collection{
				Parent:    parent(watch.Finding{Decision: o.Decision, Skip: o.Skip}, now),
				Collected: uint32(o.Collected),
			})
		}
	}
	return out
}

func pids(l census.Limit) *api.Pids {
	return &api.Pids{Used: uint64(l.Used), Limit: uint64(l.Max), FailedForks: uint64(l.FailedForks)}
}

func parent(f watch.Finding, now time.Duration) *api.Parent {
	p := f.Parent
	firstDeath, lastStart := now, time.Duration(0)
	for _, z := range p.Zombies {
		firstDeath, lastStart = min(firstDeath, z.Died), max(lastStart, z.Started())
	}
	started := time.Duration(p.StartTime) * (time.Second / procfs.TicksPerSecond)

	out := &api.Parent{
		HostPid:     uint32(p.PID),
		Pid:         uint32(p.InnerPID),
		Name:        text.Clean(p.Name, MaxName),
		Zombies:     uint32(len(p.Zombies)),
		Children:    children(p.Zombies),
		DeadFor:     durationpb.New(now - firstDeath),
		Due:         uint32(len(f.Take)),
		Reason:      string(f.Reason),
		Detail:      text.Clean(f.Detail, MaxSentence),
		Shape:       shape(p, unix.Getsid),
		FromStartup: lastStart-started < startup,
	}
	if f.Skip != nil {
		out.Skip = &api.Skip{Reason: text.Clean(string(f.Skip.Reason), MaxName), Detail: text.Clean(f.Skip.Detail, MaxSentence)}
	}
	return out
}

// shape tells adopted children from a parent's own. The kernel keeps no record
// of adoption, but an exec and a daemon each have a session of their own, and a
// zombie keeps its session. An orphan from PID 1's session looks like its child.
func shape(p census.Parent, session func(pid int) (int, error)) string {
	if p.InnerPID != 1 {
		return Neglected
	}
	own, err := session(p.PID)
	if err != nil {
		return Either
	}
	const samples = 16
	lead := 0 // of the zombies of other sessions over those of the parent's
	for i := 0; i < len(p.Zombies); i += 1 + len(p.Zombies)/samples {
		switch other, err := session(p.Zombies[i].PID); {
		case err != nil:
		case other != own:
			lead++
		default:
			lead--
		}
	}
	if lead > 0 {
		return Orphans
	}
	return Either
}

func children(zombies []census.Zombie) []*api.Children {
	byName := map[string]*api.Children{}
	var groups []*api.Children
	for _, z := range zombies {
		group := byName[z.Name]
		if group == nil {
			group = &api.Children{Name: z.Name}
			byName[z.Name] = group
			groups = append(groups, group)
		}
		group.Count++
		if z.Failed() {
			group.Failed++
		}
		if syscall.WaitStatus(z.Status).Signaled() {
			group.Killed++
		}
	}
	slices.SortStableFunc(groups, func(a, b *api.Children) int { return cmp.Compare(b.Count, a.Count) })
	groups = groups[:min(len(groups), maxChildren)]
	for _, group := range groups {
		group.Name = text.Clean(group.Name, MaxName)
	}
	return groups
}
