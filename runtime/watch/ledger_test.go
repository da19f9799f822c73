package watch

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/policy"
)

func TestOriginOfAZombie(t *testing.T) {
	const late = 10_000 // ticks after the parent's start
	helpers := model.Origin{Cause: model.Helpers, Chains: []model.Chain{{Names: []string{"server", "git", "ssh"}}}}
	threaded := clues{firstThread: model.Process{PID: 20, StartTime: late}}
	type z = model.Zombie
	for name, test := range map[string]struct {
		innerPID int
		zombie   z
		clues    clues
		want     model.Cause
	}{
		"below PID 1":                 {7, z{Session: 2}, clues{}, model.OwnChildren},
		"of a subreaper":              {7, z{Session: 1, Evidence: model.Adopted}, clues{}, model.AnyOrphans},
		"of PID 1, with no sign":      {1, z{Session: 1}, clues{}, ""},
		"in a session of its own":     {1, z{PID: 9, Session: 9}, clues{}, ""},
		"on record as its own":        {1, z{PID: 9, Session: 9, Own: true}, clues{traced: helpers}, model.OwnChildren},
		"like one that was its own":   {1, z{Session: 1}, clues{own: true}, model.OwnChildren},
		"adopted, among its own":      {1, z{Session: 1, Evidence: model.Adopted}, clues{own: true}, model.AnyOrphans},
		"like one that was traced":    {1, z{Session: 1}, clues{traced: helpers}, model.Helpers},
		"of another session":          {1, z{PID: 9, Session: 2}, clues{}, model.LikelyExec},
		"of a helper's session":       {1, z{PID: 9, Session: 2}, clues{traced: helpers}, model.Helpers},
		"a watchdog":                  {1, z{PID: 9, Session: 9, Name: "timeout", NeverExeced: true}, clues{}, model.LikelyExec},
		"a daemon":                    {1, z{PID: 9, Session: 9, Name: "ssh", NeverExeced: true}, clues{}, model.AnyOrphans},
		"older than the first thread": {1, z{PID: 19, Session: 1, StartTime: late}, threaded, model.Entrypoint},
		"younger than that":           {1, z{PID: 21, Session: 1, StartTime: late}, threaded, ""},
		"under sleep":                 {1, z{Session: 1, Evidence: model.NeverWaits}, clues{}, model.Entrypoint},
		"an early subshell":           {1, z{Session: 1, Name: "sh", NeverExeced: true}, clues{}, model.Entrypoint},
		"a late subshell":             {1, z{Session: 1, Name: "sh", NeverExeced: true, StartTime: late}, clues{}, ""},
	} {
		test.zombie.OfMainThread = true
		p := model.Parent{Name: "server", InnerPID: test.innerPID, Session: 1, Zombies: []z{test.zombie}}
		if got := test.clues.originOf(p, test.zombie).Cause; got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
	if got := new(clues).originOf(model.Parent{InnerPID: 1}, z{}).Cause; got != model.OwnChildren {
		t.Errorf("the child of a later thread: got %q", got)
	}
}

func untraced(model.Parent, model.Zombie) model.Origin { return model.Origin{} }

// The few zombies from before the record of forks stay, and used to stretch the rate.
func TestTheRateAndTheCauseOutlastACollection(t *testing.T) {
	now := census.Now().Truncate(model.Tick)
	p := model.Parent{PID: 1 << 30, InnerPID: 1, Name: "server", Source: model.Source{Language: "python"}}
	for i := range 61 {
		started := now - time.Duration(60-i)*time.Second/4
		p.Zombies = append(p.Zombies, model.Zombie{PID: i + 2, Name: "ssh", StartTime: uint64(started / model.Tick), Died: started, OfMainThread: true})
	}
	var w Watcher
	helpers := model.Origin{Cause: model.Helpers, Chains: []model.Chain{{Names: []string{"server", "git", "ssh"}}}}
	w.histories.ledger.learn(&model.Snapshot{Now: now, Parents: []model.Parent{p}}, func(model.Parent, model.Zombie) model.Origin { return helpers })
	var taken []int
	for _, z := range p.Zombies[3:55] {
		taken = append(taken, z.PID)
	}
	w.noteCollected(p, taken)

	p.Zombies = slices.Delete(p.Zombies, 3, 55)
	w.histories.of(p).fillIn(&p)
	w.snapshot = model.Snapshot{Now: now, Parents: []model.Parent{p}}
	w.histories.ledger.learn(&w.snapshot, untraced)
	held := pileOf(Outcome{Decision: policy.Decision{Parent: w.snapshot.Parents[0]}}, now)
	cleared := w.histories.ledger.cleared(w.snapshot)
	for _, pile := range append(cleared, held) {
		if pile.PerMinute != 240 || pile.Cause != model.Helpers || len(pile.Chains) != 1 || pile.Language != "python" {
			t.Errorf("got %+v", pile)
		}
	}
	if gone := w.histories.ledger.cleared(model.Snapshot{}); len(gone) != 1 || gone[0].Zombies != 52 || gone[0].Cause != model.Helpers {
		t.Errorf("once the parent has ended: %+v", gone)
	}
}

func TestALedgerIsBoundedAndTakesInNewLeaks(t *testing.T) {
	var l ledger
	p := model.Parent{Name: "server"}
	for i := range 10 * maxAccounts {
		p.Zombies = append(p.Zombies, model.Zombie{Name: strconv.Itoa(i)})
	}
	l.learn(&model.Snapshot{Now: 1, Parents: []model.Parent{p}}, untraced)
	p.Zombies = []model.Zombie{{Name: "new"}}
	l.learn(&model.Snapshot{Now: 2, Parents: []model.Parent{p}}, untraced)
	if len(l.accounts) > maxAccounts || l.accounts[names{"server", "new"}] == nil {
		t.Errorf("%d accounts, and the new one is %v", len(l.accounts), l.accounts[names{"server", "new"}])
	}
}
