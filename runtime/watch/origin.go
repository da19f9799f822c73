package watch

import (
	"slices"

	"github.com/reapshim/reapshim/internal/language"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// This file works out where zombies came from. That is for people to read, and the
// policy never sees it.

const (
	// fewHelpers is the most that an entrypoint script is likely to leave behind.
	fewHelpers = 3
	maxChains  = 3
)

var shells = []string{"sh", "ash", "bash", "dash"}

// clues is what is known of the zombies of one name, under parents of one name. It
// explains those whose own start nobody saw. The zero value knows nothing.
type clues struct {
	// own says that the parent has been seen to start one.
	own bool
	// traced is the origin of the latest orphans that the lineage has explained.
	traced model.Origin
	// firstThread is as the function of that name returns it.
	firstThread model.Process
}

func (c *clues) learn(o model.Origin) {
	switch {
	case o.Cause == model.OwnChildren:
		c.own = true
	case o.Cause == "":
	case o.Cause != c.traced.Cause || len(o.Chains) == 0:
		c.traced = o
	default:
		// The slice is shared with earlier snapshots.
		others := slices.DeleteFunc(slices.Clone(c.traced.Chains), func(chain model.Chain) bool { return slices.Equal(chain.Names, o.Chains[0].Names) })
		if len(others) < len(c.traced.Chains) || len(others) < maxChains {
			c.traced.Chains = append(others, o.Chains[0])
			slices.SortFunc(c.traced.Chains, func(a, b model.Chain) int { return slices.Compare(a.Names, b.Names) })
		}
	}
}

// originOf goes by what is certain of the zombie, then by what was seen of its like,
// and last by appearances.
func (c *clues) originOf(p model.Parent, z model.Zombie) model.Origin {
	// A child starts in its parent's session, and can leave it only to lead a new one.
	stranger := z.Evidence.Orphan() || p.InnerPID == 1 && z.Session != p.Session && z.Session != z.PID
	var cause model.Cause
	switch {
	case startedByParent(z):
		cause = model.OwnChildren
	case stranger && c.traced.Cause.Orphans():
		return c.traced
	case stranger:
		cause = orphansOf(p, z)
	case c.inherited(p, z):
		cause = model.Entrypoint
	case c.own:
		cause = model.OwnChildren
	case c.traced.Cause != "":
		return c.traced
	case p.InnerPID != 1:
		cause = model.OwnChildren
	// A daemon is a copy of some other program, and `sleep` starts nothing.
	case z.Session == z.PID && z.NeverExeced && z.Name != p.Name, z.Evidence == model.NeverWaits:
		cause = orphansOf(p, z)
	}
	return model.Origin{Cause: cause}
}

// startedByParent leans on the kernel giving every orphan to the main thread.
func startedByParent(z model.Zombie) bool { return z.Own || !z.OfMainThread && !z.Evidence.Orphan() }

// orphansOf tells those that look like a probe's. Each command from outside gets a
// session of its own, and busybox's timeout leaves a daemon.
func orphansOf(p model.Parent, z model.Zombie) model.Cause {
	if p.InnerPID == 1 && z.Session != p.Session && (z.Session != z.PID || z.Name == "timeout") {
		return model.LikelyExec
	}
	return model.AnyOrphans
}

// inherited reports whether the parent had the zombie before its program began.
func (c *clues) inherited(p model.Parent, z model.Zombie) bool {
	if z.Session != p.Session {
		return false
	}
	if t := c.firstThread; t.PID != 0 {
		return z.StartTime < t.StartTime || z.StartTime == t.StartTime && z.PID < t.PID
	}
	early := z.Started()-p.Started() < startup
	few := len(p.Zombies) <= fewHelpers && c.traced.Cause == ""
	if z.Evidence == model.NeverWaits {
		return early || few || p.InnerPID != 1
	}
	subshell := z.NeverExeced && slices.Contains(shells, z.Name) && p.Name != z.Name && p.Source.Language != language.Shell
	return early && few && subshell
}

// firstThread returns the parent's oldest thread but the main one, if its runtime
// starts that before any of the program's code, and keeps it. An exec ends all threads.
func firstThread(p model.Parent) model.Process {
	if !slices.Contains([]string{language.Go, language.Java, language.Node}, p.Source.Language) {
		return model.Process{}
	}
	threads, _ := procfs.Tasks(p.PID)
	if len(threads) < 2 {
		return model.Process{}
	}
	stat, err := procfs.ReadTaskStat(p.PID, threads[1])
	if err != nil {
		return model.Process{}
	}
	return model.Process{PID: threads[1], StartTime: stat.StartTime}
}

// mostFrequent returns the origin that most of a parent's zombies have.
func mostFrequent(p model.Parent, originOf func(model.Zombie) model.Origin) (most model.Origin) {
	counts := map[model.Cause]int{}
	for _, z := range p.Zombies {
		o := originOf(z)
		counts[o.Cause]++
		if counts[o.Cause] > counts[most.Cause] {
			most = o
		}
	}
	return most
}

// shapeOf returns the coarser form of a cause, which earlier releases gave alone.
func shapeOf(cause model.Cause) string {
	switch {
	case cause.Orphans():
		return model.Orphans
	case cause == "":
		return model.Either
	}
	return model.Neglected
}
