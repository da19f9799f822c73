package census

import (
	"maps"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// This file serves programs that use a Census without package watch, which keeps
// each parent's history itself.

type habits struct {
	lastWait, longestDelay time.Duration
	claimed                map[int]bool
}

// Take is a thorough Scan that also fills in each parent's LastWait and
// LongestDelay from earlier calls.
func (c *Census) Take() (Snapshot, error) { return c.withHabits(c.Scan(true)) }

// Update is Take with a Scan that is not thorough.
func (c *Census) Update() (Snapshot, error) { return c.withHabits(c.Scan(false)) }

// Claim tells Take and Update that someone is about to make parent collect these
// zombies, so that their going is not mistaken for a habit of the parent's.
func (c *Census) Claim(parent int, zombies []Zombie) {
	if p := c.piles[parent]; p != nil {
		for _, z := range zombies {
			c.habitsOf(p.Process()).claimed[z.PID] = true
		}
	}
}

func (c *Census) habitsOf(parent model.Process) *habits {
	if c.habits[parent] == nil {
		c.habits[parent] = &habits{claimed: map[int]bool{}}
	}
	return c.habits[parent]
}

func (c *Census) withHabits(s Snapshot, err error) (Snapshot, error) {
	maps.DeleteFunc(c.habits, func(p model.Process, _ *habits) bool { return c.piles[p.PID] == nil && !procfs.Alive(p) })
	for _, gone := range s.Departures {
		h := c.habitsOf(gone.Parent)
		if !h.claimed[gone.PID] {
			h.longestDelay = max(h.longestDelay, gone.Delay)
		}
		delete(h.claimed, gone.PID)
	}
	for i := range s.Parents {
		p := &s.Parents[i]
		h := c.habitsOf(p.Process())
		h.lastWait = max(h.lastWait, p.LastWait)
		p.LastWait, p.LongestDelay = h.lastWait, h.longestDelay
	}
	return s, err
}
