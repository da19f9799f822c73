package evidence

import (
	"time"

	"github.com/reapshim/reapshim/internal/model"
)

// trial observes whether a parent that can wait for any process does reap the
// orphans that it adopts. If it does, we leave them to it even if it is slow,
// because it may act on them: it may restart a daemon that has failed, or wait
// once for each SIGCHLD.
type trial struct {
	orphans map[int]bool // those of the last snapshot
	// reaps says that it has reaped one, and neglects that it has let one lie
	// for a whole grace.
	reaps, neglects bool
}

func (t *trial) reaped(pid int) { t.reaps = t.reaps || t.orphans[pid] }

// weigh withdraws the evidence of adoption if the parent reaps orphans. Otherwise
// it delays the evidence until an orphan has been dead for a whole grace period.
// zombies is sorted oldest first.
func (t *trial) weigh(zombies []model.Zombie, now, grace time.Duration) {
	t.orphans = map[int]bool{}
	var ends time.Duration
	for i := range zombies {
		z := &zombies[i]
		if !z.Evidence.Orphan() {
			continue
		}
		t.orphans[z.PID] = true
		if ends == 0 {
			ends = z.Died + grace
			t.neglects = t.neglects || now >= ends
		}
		if t.reaps {
			z.Evidence = ""
		} else if !t.neglects {
			z.EvidenceFrom = ends
		}
	}
}
