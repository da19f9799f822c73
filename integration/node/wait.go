package node

import (
	"context"
	"os"
	"strconv"
	"time"

	"github.com/containerd/containerd/v2/pkg/namespaces"
)

// T is the part of testing.TB that the harness uses. The demo has its own.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// patience bounds every wait. It only matters to a test that is failing.
const patience = time.Minute

// Scale stretches a duration by REAPSHIM_TEST_SLOWDOWN.
func Scale(d time.Duration) time.Duration {
	factor, err := strconv.ParseFloat(os.Getenv("REAPSHIM_TEST_SLOWDOWN"), 64)
	if err != nil || factor <= 0 {
		return d
	}
	return time.Duration(float64(d) * factor)
}

// Eventually polls until done returns true, and fails t if it never does.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("timed out waiting for %s", what)
	}
}

func poll(done func() bool) bool {
	deadline := time.Now().Add(Scale(patience))
	for pause := 2 * time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(Scale(pause))
	}
	return true
}

// Context returns a context for a few requests in a containerd namespace.
// Unlike t.Context it still works during clean-up.
func Context(t T, namespace string) context.Context {
	ctx, cancel := context.WithTimeout(namespaces.WithNamespace(context.Background(), namespace), Scale(patience))
	t.Cleanup(cancel)
	return ctx
}

// Must fails t if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
