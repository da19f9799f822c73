package watch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/text"
)

// A leaker leaks for months, and the node's log must not fill up with it.
const (
	logBurst = 30
	logEvery = time.Minute

	listedStatuses = 12
	listedFailures = 8
	maxName        = 64
	maxDetail      = 512
)

// journal writes a container's log lines. Collections beyond its rate are
// summed into a later line, so that every status taken is accounted for.
type journal struct {
	log       func(msg string, fields map[string]string)
	allowance bucket

	unlogged    map[int]int // zombies by wait status
	lastTrouble string
}

func newJournal(log func(string, map[string]string)) journal {
	if log == nil {
		log = func(string, map[string]string) {}
	}
	return journal{log: log, allowance: bucket{burst: logBurst, every: logEvery}}
}

func (j *journal) collected(now time.Duration, d policy.Decision, exits []Exit) {
	if len(exits) == 0 {
		return
	}
	statuses := map[int]int{}
	var failures []string
	for _, e := range exits {
		statuses[e.Status]++
		if e.Status != 0 && len(failures) < listedFailures {
			failures = append(failures, fmt.Sprintf("%s[%d] %s", text.Clean(e.Name, maxName), e.InnerPID, describe(e.Status)))
		}
	}
	if len(j.unlogged) > 0 || !j.allowance.take(now) {
		if j.unlogged == nil {
			j.unlogged = map[int]int{}
		}
		for status, n := range statuses {
			j.unlogged[status] += n
		}
		return
	}
	fields := about(d, string(d.Reason), d.Detail)
	fields["count"], fields["statuses"] = summarise(statuses)
	fields["child"] = text.Clean(exits[0].Name, maxName)
	if len(failures) > 0 {
		fields["failures"] = strings.Join(failures, ", ")
	}
	j.log("collected zombies", fields)
}

func (j *journal) skipped(now time.Duration, o Outcome) {
	if j.allowance.take(now) {
		j.log("could not collect zombies", about(o.Decision, string(o.Skip.Reason), o.Skip.Detail))
	}
}

// trouble logs a failure to look, unless it is the same as the last one.
func (j *journal) trouble(now time.Duration, err error) {
	if message := text.Clean(err.Error(), maxDetail); message != j.lastTrouble && j.allowance.take(now) {
		j.lastTrouble = message
		j.log("could not look for zombies", map[string]string{"error": message})
	}
}

// catchUp logs the sum of what was held back, if the rate allows.
func (j *journal) catchUp(now time.Duration) {
	if len(j.unlogged) > 0 && j.allowance.take(now) {
		j.flush()
	}
}

func (j *journal) flush() {
	if len(j.unlogged) > 0 {
		count, statuses := summarise(j.unlogged)
		j.unlogged = nil
		j.log("collected more zombies", map[string]string{"count": count, "statuses": statuses})
	}
}

func about(d policy.Decision, reason, detail string) map[string]string {
	return map[string]string{
		"parent":     text.Clean(d.Parent.Name, maxName),
		"parent_pid": strconv.Itoa(d.Parent.PID),
		"reason":     reason,
		"detail":     text.Clean(detail, maxDetail),
	}
}

// summarise returns the total and a list such as "250 x exit 0, 3 x SIGKILL".
func summarise(statuses map[int]int) (count, list string) {
	total, others := 0, 0
	var parts []string
	for i, status := range slices.SortedFunc(maps.Keys(statuses), func(a, b int) int {
		return cmp.Or(cmp.Compare(statuses[b], statuses[a]), cmp.Compare(a, b))
	}) {
		total += statuses[status]
		if i < listedStatuses {
			parts = append(parts, fmt.Sprintf("%d x %s", statuses[status], describe(status)))
		} else {
			others += statuses[status]
		}
	}
	if others > 0 {
		parts = append(parts, fmt.Sprintf("%d others", others))
	}
	return strconv.Itoa(total), strings.Join(parts, ", ")
}

func describe(status int) string {
	s := unix.WaitStatus(status)
	if !s.Signaled() {
		return "exit " + strconv.Itoa(s.ExitStatus())
	}
	return cmp.Or(unix.SignalName(s.Signal()), "signal "+strconv.Itoa(int(s.Signal())))
}
