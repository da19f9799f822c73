package node

import (
	"context"
	"time"

	"github.com/containerd/containerd/v2/pkg/namespaces"

	"github.com/reapshim/reapshim/internal/testwait"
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

const patience = testwait.Patience

// Scale stretches a duration by REAPSHIM_TEST_SLOWDOWN.
func Scale(d time.Duration) time.Duration { return testwait.Scale(d) }

// Eventually polls until done returns true, and fails t if it never does.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	testwait.Eventually(t, what, done)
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
