package watch

import (
	"maps"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
)

func TestALogLineNamesTheStatusesAndStaysText(t *testing.T) {
	var got map[string]string
	l := newLogger(func(_ string, fields map[string]string) { got = fields })
	d := policy.Decision{Parent: model.Parent{PID: 40, Name: "a\n\x1b[2J"}, Reason: policy.Leaker, Detail: "why"}
	l.collected(d, []model.Exit{{Name: "wc", Evidence: "adopted"}, {Name: "wc"}, {Name: "b\r", InnerPID: 8, Status: 7}, {Name: "c", InnerPID: 9, Status: 137, Signal: 9}}, nil)
	want := map[string]string{
		"parent": `a\n\x1b[2J`, "parent_pid": "40", "reason": "leaker", "detail": "why", "child": "wc", "count": "4",
		"evidence": "3 x none, 1 x adopted",
		"statuses": "2 x exit 0, 1 x SIGKILL, 1 x exit 7", "failures": `b\r[8] exit 7, c[9] SIGKILL`,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASteadyLeakIsLoggedOnceAnHourAndLosesNoCount(t *testing.T) { synctest.Test(t, logForAnHour) }

func logForAnHour(t *testing.T) {
	lines, size, logged, taken := 0, 0, 0, 0
	l := newLogger(func(_ string, fields map[string]string) {
		n, _ := strconv.Atoi(fields["count"])
		lines, logged, size = lines+1, logged+n, max(size, len(fields["statuses"])+len(fields["failures"]))
	})
	exits := make([]model.Exit, 256)
	for i := range exits {
		exits[i].Status = i
	}
	for range 1200 {
		time.Sleep(3 * time.Second)
		l.collected(policy.Decision{}, exits, nil)
		l.catchUp()
		taken += len(exits)
	}
	l.flush()
	if lines > 3 || size > 512 || logged != taken {
		t.Errorf("%d lines of up to %d bytes account for %d of %d zombies", lines, size, logged, taken)
	}
}

func TestAChangeInALeakIsLoggedAtOnce(t *testing.T) {
	lines := 0
	l := newLogger(func(string, map[string]string) { lines++ })
	for i, step := range []struct {
		reason policy.Reason
		exit   model.Exit
		want   int
	}{
		{policy.Evidence, model.Exit{Name: "wc"}, 1},
		{policy.Evidence, model.Exit{Name: "wc"}, 1},
		{policy.Evidence, model.Exit{Name: "wc", Status: 1}, 2},
		{policy.Evidence, model.Exit{Name: "ssh"}, 3},
		{policy.Pressure, model.Exit{Name: "wc"}, 4},
		{policy.Evidence, model.Exit{Name: "wc"}, 4},
		{policy.Requested, model.Exit{Name: "wc"}, 5},
		{policy.Requested, model.Exit{Name: "wc"}, 6},
	} {
		l.collected(policy.Decision{Reason: step.reason}, []model.Exit{step.exit}, nil)
		if lines != step.want {
			t.Fatalf("%d lines after step %d, want %d", lines, i, step.want)
		}
	}
}
