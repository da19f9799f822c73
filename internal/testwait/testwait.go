// Package testwait is how tests wait for something that sends no event.
package testwait

import (
	"context"
	"os"
	"strconv"
	"time"

	"github.com/reapshim/reapshim/internal/clock"
)

// Patience bounds most waits. It only matters to a test that is failing.
const Patience = time.Minute

// T is the part of testing.TB that Eventually uses.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Scale stretches a duration by REAPSHIM_TEST_SLOWDOWN.
func Scale(d time.Duration) time.Duration {
	factor, err := strconv.ParseFloat(os.Getenv("REAPSHIM_TEST_SLOWDOWN"), 64)
	if err != nil || factor <= 0 {
		return d
	}
	return time.Duration(float64(d) * factor)
}

// Until polls until done returns true, and reports whether that was within the
// scaled limit. What may take longer is polled less often.
func Until(limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), Scale(limit))
	defer cancel()
	return clock.Until(ctx, Scale(limit)/1000, done)
}

// Eventually polls until done returns true, and fails t if it never does.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	if !Until(Patience, done) {
		t.Fatalf("timed out waiting for %s", what)
	}
}
