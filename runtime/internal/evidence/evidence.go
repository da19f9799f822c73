// Package evidence finds out which zombies their parent will never wait for:
// because it did not start them (this file and forks.go), or because its runtime
// has forgotten them (program.go). It only reads, and nothing that it reads is
// trusted: a container that forges a sign loses only its own children.
package evidence

import (
	"bytes"
	"slices"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// lasting is how long a zombie must have been dead to be worth a closer look.
	lasting = time.Second
	// budget is the estimated CPU time after which a snapshot's remaining
	// parents keep the evidence that they had.
	budget = 100 * time.Millisecond
	// fileCost is about what it takes to read one file of /proc.
	fileCost = 15 * time.Microsecond
	// maxThreads bounds the names of threads that are read of one parent.
	maxThreads = 1024
)

// Search finds the evidence for one snapshot.
type Search struct {
	Now time.Duration
	// Grace is the container's setting of that name.
	Grace time.Duration
	Forks *ForkRecord
	// ReadRuntime has a helper call the function of that name for a parent.
	ReadRuntime func(model.Parent, File) (Runtime, error)

	// Cost estimates the CPU time used so far.
	Cost time.Duration
	// Again is when another search may find more; 0 if time alone adds nothing.
	Again time.Duration
	// WantsForks says that a record of forks could explain zombies like these.
	WantsForks bool

	leaders map[int]int // the parent of each session's leader, or 0 if that is dead
}

// Mark sets the Evidence of p's zombies. program is what earlier searches have
// learnt about p, and is brought up to date.
func (s *Search) Mark(parent *model.Parent, program *Program) {
	p := *parent
	if len(p.Zombies) == 0 {
		return
	}
	if settled := p.Zombies[0].Died + lasting; settled > s.Now {
		s.remind(settled)
	} else if s.Cost < budget {
		program.refresh(s, p)
	}
	parent.ReportsLostStatus = program.reportsLostStatus()

	var names map[string]bool // of p's threads, once needed
	for i := range p.Zombies {
		z := &p.Zombies[i]
		forker, recorded := s.Forks.forker(*z, p.PID, &s.Cost)
		sign := program.sign(*z)
		z.Own = forker == itself || program.pidfds[z.PID]
		switch {
		case forker == stranger:
			z.Evidence = model.Adopted
		// Both signs assume that the parent did not start the zombie, but the record
		// shows that it did.
		case forker == itself && (sign == model.NeverWaits || sign == model.UnknownToJVM):
		case !recorded && fromOtherSession(p, *z) && !s.leadsForParent(z.Session, p):
			z.Evidence = model.OtherSession
		case sign != "" && sign != model.NoPidfd:
			z.Evidence = sign
		case !recorded && mayBeDaemon(p, *z):
			if names == nil {
				names = s.threadNames(p)
			}
			z.Evidence = sign
			if len(names) > 0 && !names[z.Name] {
				z.Evidence = model.Daemonised
			}
		default:
			z.Evidence = sign
		}
		s.noteUnproven(p, *z, program)
	}
	if program.mayReapStrangers() {
		program.trial.weigh(p.Zombies, s.Now, s.Grace)
	}
	parent.Source = program.describe(s, p)
}

// noteUnproven schedules another search, or asks for the record of forks, if that
// could give evidence for this zombie or for later ones.
func (s *Search) noteUnproven(p model.Parent, z model.Zombie, program *Program) {
	// /proc does not show which processes adopt orphans, other than PID 1.
	const subreaperDoubt = time.Hour
	if z.Evidence == "" && program.asksRuntime() || program.reread > 0 {
		s.remind(max(program.checked+recheck, program.reread, s.Now+lasting))
	}
	if z.Evidence != "" && z.Evidence != model.Daemonised && z.Evidence != model.NoPidfd {
		return
	}
	if age := s.Now - z.Died; age < lasting {
		s.remind(z.Died + lasting)
	} else if p.InnerPID == 1 || age < subreaperDoubt {
		s.WantsForks = true
	}
}

func (s *Search) remind(at time.Duration) {
	if s.Again == 0 || at < s.Again {
		s.Again = at
	}
}

// fromOtherSession reports whether z's session shows that p did not start it. A
// child starts in its parent's session, and can leave it only to lead a new one.
// The test does not apply if p may have changed its own session since the fork.
func fromOtherSession(p model.Parent, z model.Zombie) bool {
	neverLeft := p.First || p.Session != p.PID
	return neverLeft && p.Session > 0 && z.Session > 0 && z.Session != p.Session && z.Session != z.PID
}

// leadsForParent reports whether a live child of p leads a session. That child
// may start others for p, with CLONE_PARENT.
func (s *Search) leadsForParent(session int, p model.Parent) bool {
	if s.leaders == nil {
		s.leaders = map[int]int{}
	}
	if _, known := s.leaders[session]; !known {
		s.Cost += fileCost
		s.leaders[session] = 0
		if stat, err := procfs.ReadTaskStat(session, session); err == nil && !stat.Zombie() {
			s.leaders[session] = stat.PPID
		}
	}
	return s.leaders[session] == p.PID
}

// daemons are programs that fork, and leave the copy behind in a session of its own.
var daemons = []string{"timeout", "busybox", "ssh", "ssh-agent", "gpg-agent", "dirmngr", "git"}

// mayBeDaemon reports whether z is what one of the daemons leaves behind. Any other
// name proves nothing: the parent or one of its threads may once have had it.
func mayBeDaemon(p model.Parent, z model.Zombie) bool {
	return p.InnerPID == 1 && z.Session == z.PID && z.NeverExeced && !z.Failed() && slices.Contains(daemons, z.Name)
}

// threadNames returns none unless it could read them all.
func (s *Search) threadNames(p model.Parent) map[string]bool {
	names := map[string]bool{}
	if p.Threads > maxThreads || s.Cost >= budget {
		return names
	}
	threads, _ := procfs.Tasks(p.PID)
	for _, tid := range threads[:min(len(threads), maxThreads)] {
		s.Cost += fileCost
		name, err := procfs.ReadFile(procfs.TaskPath(p.PID, tid, "comm"))
		if err != nil && !procfs.Gone(err) {
			return map[string]bool{}
		}
		names[string(bytes.TrimSuffix(name, []byte("\n")))] = true
	}
	return names
}
