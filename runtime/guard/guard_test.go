package guard

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/clock"
)

func TestDoContainsAndCountsAPanic(t *testing.T) {
	before := Panics()
	if err := Do("quiet", func() {}); err != nil {
		t.Fatal(err)
	}
	err := Do("census", func() { panic("boom") })
	if err == nil || !strings.Contains(err.Error(), "census: boom") {
		t.Fatalf("error = %v, want one that names the place and the cause", err)
	}
	if got := Panics() - before; got != 1 {
		t.Fatalf("counted %d panics, want 1", got)
	}
}

func TestWithinGivesAResultOrNone(t *testing.T) {
	if got, ok := Within("quick", time.Minute, func() int { return 7 }); !ok || got != 7 {
		t.Fatalf("got %d, %v", got, ok)
	}
	if _, ok := Within("panics", time.Minute, func() int { panic("boom") }); ok {
		t.Fatal("a panic counted as a result")
	}
}

func TestOneHungTargetStrandsFewCallsAndBlocksNoOther(t *testing.T) {
	release := make(chan int)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	refused := 0
	for range 3 * maxHungPerTarget {
		_, err := Await(ended, "read", "stuck", func() (int, error) { return <-release, nil })
		if errors.Is(err, ErrHung) {
			refused++
		}
	}
	quick := func() (int, error) { return 7, nil }
	if got, err := Await(t.Context(), "read", "other", quick); got != 7 || refused != 2*maxHungPerTarget {
		t.Errorf("%d calls were refused, and another target got %d, %v", refused, got, err)
	}
	close(release)
	patience, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if !clock.Until(patience, time.Millisecond, func() bool {
		_, err := Await(t.Context(), "read", "stuck", quick)
		return err == nil
	}) {
		t.Error("the target is still refused after its calls have returned")
	}
}
