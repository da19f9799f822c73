package guard

import (
	"strings"
	"testing"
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
