package host

import (
	"context"
	"testing"
	"time"
)

func TestACommandEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, _, err := runCommand(ctx, "sleep", "30"); err == nil {
		t.Error("the command ran to its end")
	}
	stdout, stderr, err := runCommand(t.Context(), "sh", "-c", "echo out; echo err >&2; exit 3")
	if stdout != "out" || stderr != "err" || err == nil {
		t.Errorf("got %q, %q and %v", stdout, stderr, err)
	}
}
