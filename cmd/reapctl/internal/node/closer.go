package node

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/reapshim/reapshim/runtime/policy"
)

const (
	// worthEvidence is the smallest pile that status spends a second on, and
	// maxCloserLooks is how many containers it does that for.
	worthEvidence  = 20
	maxCloserLooks = 8
)

// addEvidence looks into the largest piles that nobody watches. Without evidence a
// leak has the verdict of a batch.
func (n Node) addEvidence(ctx context.Context, containers []Container) {
	var unwatched []*Container
	for i, c := range containers {
		if !c.Watched() && c.Held() >= worthEvidence {
			unwatched = append(unwatched, &containers[i])
		}
	}
	slices.SortFunc(unwatched, func(a, b *Container) int { return cmp.Compare(b.Held(), a.Held()) })

	ctx, cancel := context.WithTimeout(ctx, policy.Settle+min(n.Timeout, DefaultTimeout))
	defer cancel()
	var group sync.WaitGroup
	for _, c := range unwatched[:min(len(unwatched), maxCloserLooks)] {
		group.Go(func() {
			// The census without the evidence is still true.
			scope, err := Within(ctx, c.Bundle.Dir, n.Timeout, c.Bundle.Scope)
			if err != nil {
				return
			}
			if examined, err := censusWithEvidence(ctx, scope); err == nil {
				c.Census = examined
			}
		})
	}
	group.Wait()
}
