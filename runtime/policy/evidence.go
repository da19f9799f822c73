package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	// evidenceDue is how long a zombie with evidence must have been dead before we
	// visit its parent. A parent that reaps within this time is never traced.
	evidenceDue = 7 * time.Second
	// evidenceRipe is the minimum age of the zombies that such a visit collects. A
	// steady leaker is therefore visited every evidenceDue - evidenceRipe.
	evidenceRipe = 2 * time.Second
)

// weigh returns a copy of p without the evidence that does not count at this time.
// pending is when more evidence starts to count, or 0 if none will.
func weigh(p model.Parent, now time.Duration, set settings.Settings) (_ model.Parent, pending time.Duration) {
	p.Zombies = slices.Clone(p.Zombies)
	for i := range p.Zombies {
		z := &p.Zombies[i]
		if set.Collect == settings.CollectBounded {
			z.Evidence = ""
		} else if z.Evidence != "" && !z.Proven(now) {
			pending = min(cmp.Or(pending, z.EvidenceFrom), z.EvidenceFrom)
			z.Evidence = ""
		}
	}
	return p, pending
}

// split separates the zombies with evidence from those without, keeping their
// order.
func split(zombies []model.Zombie) (proven, others []model.Zombie) {
	for _, z := range zombies {
		if z.Evidence != "" {
			proven = append(proven, z)
		} else {
			others = append(others, z)
		}
	}
	return proven, others
}

// addProven adds the zombies with evidence to a decision about the others.
func (d *Decision) addProven(proven []model.Zombie, now time.Duration) {
	if len(proven) == 0 {
		return
	}
	due := proven[0].Died + evidenceDue
	visited := len(d.Take) > 0
	if visited || now >= due {
		ripe := diedBy(proven, now-evidenceRipe)
		d.Take = append(d.Take, d.notTaken(ripe)...)
	} else {
		d.remind(due)
	}
	if visited {
		return
	}
	counts := map[model.Evidence]int{}
	most := proven[0].Evidence
	for _, z := range proven {
		counts[z.Evidence]++
		if counts[z.Evidence] > counts[most] {
			most = z.Evidence
		}
	}
	d.Reason = Evidence
	d.Detail = fmt.Sprintf("it will never wait for %d of its %d zombies: %s (%s)",
		len(proven), len(d.Parent.Zombies), cmp.Or(most.Meaning(), "there is evidence"), most)
}
