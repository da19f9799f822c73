package watch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/text"
)

// maxAccounts bounds a ledger.
const maxAccounts = 64

// ledger keeps what is known of each leak once its zombies have been collected, and
// its parent has ended. It goes by names, so that like workers share an account.
type ledger struct {
	accounts map[names]*account
	scanned  time.Duration
}

type names struct{ parent, child string }

type account struct {
	clues
	// parent is the last that held such zombies, and zombie the newest of them, or
	// the last that was collected.
	parent model.Parent
	zombie model.Zombie
	seen   time.Duration

	collected model.Children
	evidence  map[model.Evidence]uint64
	starts    startLog
}

// of returns nil if the ledger is full.
func (l *ledger) of(p model.Parent, z model.Zombie) *account {
	key := names{p.Name, z.Name}
	if l.accounts[key] == nil && len(l.accounts) < maxAccounts {
		if l.accounts == nil {
			l.accounts = map[names]*account{}
		}
		l.accounts[key] = &account{evidence: map[model.Evidence]uint64{}}
	}
	return l.accounts[key]
}

// makeRoom closes the account that has been idle for longest, if the ledger is full.
func (l *ledger) makeRoom() {
	if len(l.accounts) < maxAccounts {
		return
	}
	idle := slices.MinFunc(slices.Collect(maps.Keys(l.accounts)), func(a, b names) int { return cmp.Compare(l.accounts[a].seen, l.accounts[b].seen) })
	delete(l.accounts, idle)
}

// learn sets the Origin of the snapshot's largest parents. trace explains a new zombie.
func (l *ledger) learn(s *model.Snapshot, trace func(model.Parent, model.Zombie) model.Origin) {
	l.makeRoom()
	for i := range s.Parents[:min(len(s.Parents), maxParents)] {
		p := &s.Parents[i]
		thread := firstThread(*p)
		for _, z := range p.Zombies {
			a := l.of(*p, z)
			if a == nil {
				continue
			}
			if z.Died > l.scanned {
				a.learn(trace(*p, z))
			}
			a.own = a.own || startedByParent(z)
			a.firstThread = thread
			a.note(*p, z, s.Now)
		}
		p.Origin = mostFrequent(*p, func(z model.Zombie) model.Origin {
			if a := l.accounts[names{p.Name, z.Name}]; a != nil {
				return a.originOf(*p, z)
			}
			return new(clues).originOf(*p, z)
		})
	}
	l.scanned = s.Now
}

func (a *account) note(p model.Parent, z model.Zombie, now time.Duration) {
	// The source is read only once a zombie has lasted.
	if p.Source.Language == "" {
		p.Source = a.parent.Source
	}
	if a.seen != now || a.parent.PID != p.PID {
		// These are enough for originOf to tell a few from many.
		p.Zombies = slices.Clone(p.Zombies[:min(len(p.Zombies), fewHelpers+1)])
		a.parent = p
	}
	if a.collected.Count == 0 {
		a.zombie = z
	}
	a.seen = now
}

func (a *account) origin() model.Origin { return a.originOf(a.parent, a.zombie) }

// unexplained reports whether a lineage could say more of such zombies.
func (a *account) unexplained() bool { return vague(a.origin().Cause) }

func vague(cause model.Cause) bool {
	return cause == "" || cause == model.AnyOrphans || cause == model.LikelyExec
}

func (l *ledger) noteCollected(p model.Parent, z model.Zombie, now time.Duration) {
	a := l.of(p, z)
	if a == nil {
		return
	}
	a.note(p, z, now)
	a.zombie = z
	count(&a.collected, z)
	a.starts.add(z.Started(), now)
	if z.Evidence != "" {
		a.evidence[z.Evidence]++
	}
}

// cleared returns what has been collected, as for model.Census. s is the newest snapshot.
func (l *ledger) cleared(s model.Snapshot) (piles []model.Pile) {
	now := census.Now()
	held := map[names]model.Starts{}
	for _, p := range s.Parents {
		for _, z := range p.Zombies {
			if key := (names{p.Name, z.Name}); l.accounts[key] != nil {
				held[key] = held[key].With(startOf(z, now))
			}
		}
	}
	for key, a := range l.accounts {
		if a.collected.Count == 0 {
			continue
		}
		children := a.collected
		children.Name = text.Clean(key.child, model.MaxName)
		piles = append(piles, model.Pile{
			PID: a.parent.InnerPID, HostPID: a.parent.PID, Name: text.Clean(key.parent, model.MaxName),
			Zombies: children.Count, Children: []model.Children{children}, Evidence: maps.Clone(a.evidence),
			PerMinute: perMinute(a.starts.sum(now).With(held[key]), now),
			Shape:     shapeOf(a.origin().Cause), Origin: a.origin(), Source: a.parent.Source,
		})
	}
	slices.SortFunc(piles, func(a, b model.Pile) int {
		return cmp.Or(cmp.Compare(b.Zombies, a.Zombies), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Children[0].Name, b.Children[0].Name))
	})
	return piles[:min(len(piles), maxParents)]
}

// startLog keeps when the processes of the last rateWindow were started, in steps.
type startLog map[time.Duration]model.Starts

func (l *startLog) add(started, now time.Duration) {
	const step = 10 * time.Second
	if *l == nil {
		*l = startLog{}
	}
	key := started.Truncate(step)
	if _, known := (*l)[key]; !known {
		maps.DeleteFunc(*l, func(at time.Duration, _ model.Starts) bool { return at < now-rateWindow })
	}
	(*l)[key] = (*l)[key].With(model.Starts{Count: 1, First: started, Last: started})
}

func (l *startLog) sum(now time.Duration) (sum model.Starts) {
	for _, starts := range *l {
		if starts.First > now-rateWindow {
			sum = sum.With(starts)
		}
	}
	return sum
}

// noteCollected enters the zombies that a visit has taken. The caller holds reading.
func (w *Watcher) noteCollected(p model.Parent, pids []int) {
	now := census.Now()
	taken := make(map[int]bool, len(pids))
	for _, pid := range pids {
		taken[pid] = true
	}
	history := w.histories.of(p)
	for _, z := range p.Zombies {
		if taken[z.PID] {
			history.collected.add(z.Started(), now)
			w.histories.ledger.noteCollected(p, z, now)
		}
	}
}

// addCauses completes a report. The caller holds reading.
func (w *Watcher) addCauses(r *Report) {
	r.Snapshot.Cleared = w.histories.ledger.cleared(w.snapshot)
	r.ForkRecordError = cmp.Or(r.ForkRecordError, w.forks.sample.err)
}
