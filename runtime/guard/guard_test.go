package guard

import (
	"strings"
	"testing"
	"time"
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

func TestWithinLeavesOnlyAFewHungCallsBehind(t *testing.T) {
	if got, ok := Within("quick", time.Minute, func() int { return 7 }); !ok || got != 7 {
		t.Fatalf("got %d, %v", got, ok)
	}
	if _, ok := Within("panics", time.Minute, func() int { panic("boom") }); ok {
		t.Fatal("a panic counted as a result")
	}
	release := make(chan int)
	for range 3 * maxAbandoned {
		if _, ok := Within("hangs", time.Millisecond, func() int { return <-release }); ok {
			t.Fatal("a hung call counted as a result")
		}
	}
	if got := abandoned.Load(); got != maxAbandoned {
		t.Errorf("%d calls left behind, want %d", got, maxAbandoned)
	}
	close(release)
	for abandoned.Load() > 0 {
		time.Sleep(time.Millisecond)
	}
}
