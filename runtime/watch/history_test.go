package watch

import (
	"testing"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
)

func TestConvictionsCountSeparateLeaksUntilALateWait(t *testing.T) {
	var h history
	visit := func(now, lastStart time.Duration, reason policy.Reason, evidence model.Evidence) {
		h.taken = map[int]bool{1: true}
		d := policy.Decision{Parent: model.Parent{LastStart: lastStart}, Reason: reason}
		h.record(d, []model.Zombie{{PID: 1}}, []Exit{{PID: 1, Evidence: evidence}}, nil, now)
		h.departed(model.Departure{Zombie: model.Zombie{PID: 1}, Delay: time.Hour})
	}
	expect := func(after string, want int) {
		t.Helper()
		if h.convictions != want {
			t.Fatalf("after %s: %d convictions, want %d", after, h.convictions, want)
		}
	}
	visit(10, 5, policy.ForkFailed, "")
	visit(12, 5, policy.ForkFailed, "")
	expect("two visits to one pile", 1)
	visit(20, 15, policy.Requested, "")
	visit(30, 25, policy.Pressure, model.Adopted)
	expect("an operator's request, and orphans", 1)
	visit(40, 35, policy.Leaker, "")
	h.departed(model.Departure{Zombie: model.Zombie{PID: 2}})
	expect("a second leak, and a prompt wait", 2)
	h.departed(model.Departure{Zombie: model.Zombie{PID: 3}, Delay: 2 * time.Second})
	expect("a late wait", 0)
}
