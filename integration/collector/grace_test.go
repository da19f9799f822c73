//go:build long

package collector_test

import (
	"testing"
	"time"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
)

// With nothing shortened: the first zombies wait for the grace, and later ones do not.
func TestGoWithTheRealGrace(t *testing.T) {
	grace := settings.Default().Grace
	c := run(t, golang.spec(t, "exec @ pipes 20 10000 36"), node.Ours, nil)
	await(t, c.Stdout.String, "burst")
	time.Sleep(grace - 10*time.Second)
	if status := statusOf(t, c.Bundle()); status.Collected != 0 {
		t.Fatalf("before the grace is over: %v", status)
	}
	awaitEvidence(t, c, model.NoPidfd, 20)
	time.Sleep(time.Minute)
	await(t, c.Stdout.String, "done")
	awaitEvidence(t, c, model.NoPidfd, 20+36)
	awaitZombies(t, c, 0, 0)
}
