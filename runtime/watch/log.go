package watch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/policy"
	"github.com/reapshim/reapshim/runtime/text"
)

// Log lines are rate-limited, because a container can leak for months and would
// otherwise fill the node's log.
const (
	logBurst = 30
	logEvery = time.Minute

	listedStatuses = 12
	listedFailures = 8
	maxDetail      = 512
)

// logger writes a container's log lines. Collections beyond its rate are summed
// into a later line, so that every status taken is accounted for.
type logger struct {
	write   func(msg string, fields map[string]string)
	limiter *rate.Limiter

	// mu also keeps helpers from calling write, or Config.Collected, at once.
	mu       sync.Mutex
	unlogged batch
	troubles map[string]string // the last error under each message
}

// batch counts collected zombies by their status, and by their evidence.
type batch struct{ statuses, evidence map[string]int }

func (b *batch) add(exits []model.Exit) {
	if b.statuses == nil {
		b.statuses = map[string]int{}
		b.evidence = map[string]int{}
	}
	for _, e := range exits {
		b.statuses[model.Describe(e.Status, e.Signal)]++
		b.evidence[string(cmp.Or(e.Evidence, model.NoEvidence))]++
	}
}

func (b batch) fields(fields map[string]string) map[string]string {
	fields["count"], fields["statuses"] = summarise(b.statuses)
	_, fields["evidence"] = summarise(b.evidence)
	return fields
}

func newLogger(write func(string, map[string]string)) *logger {
	if write == nil {
		write = func(string, map[string]string) {}
	}
	return &logger{write: write, limiter: rate.NewLimiter(rate.Every(logEvery), logBurst)}
}

// collected logs the exits of one visit, and passes each to tell if that is not nil.
func (l *logger) collected(d policy.Decision, exits []model.Exit, tell func(model.Exit)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var failures []string
	for _, e := range exits {
		if tell != nil {
			tell(e)
		}
		if e.Status != 0 && len(failures) < listedFailures {
			failures = append(failures, fmt.Sprintf("%s[%d] %s", text.Clean(e.Name, model.MaxName), e.InnerPID, model.Describe(e.Status, e.Signal)))
		}
	}
	switch {
	case len(exits) == 0:
	case len(l.unlogged.statuses) > 0 || !l.limiter.Allow():
		l.unlogged.add(exits)
	default:
		var b batch
		b.add(exits)
		fields := b.fields(about(d, string(d.Reason), d.Detail))
		fields["child"] = text.Clean(exits[0].Name, model.MaxName)
		if len(failures) > 0 {
			fields["failures"] = strings.Join(failures, ", ")
		}
		l.write("collected zombies", fields)
	}
}

func (l *logger) skipped(d policy.Decision, skip *model.Skip) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.limiter.Allow() {
		l.write("could not collect zombies", about(d, string(skip.Reason), skip.Detail))
	}
}

// trouble logs an error, unless it is nil or the same as the last one with that
// message. The first error with each message bypasses the rate limit, which a
// steady leaker would otherwise keep exhausted.
func (l *logger) trouble(msg string, err error) {
	if err == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	last, said := l.troubles[msg]
	if cause := text.Clean(err.Error(), maxDetail); !said || cause != last && l.limiter.Allow() {
		if l.troubles == nil {
			l.troubles = map[string]string{}
		}
		l.troubles[msg] = cause
		l.write(msg, map[string]string{"error": cause})
	}
}

// catchUp logs the sum of what was held back, if the rate allows.
func (l *logger) catchUp() { l.flushIf(l.limiter.Allow) }

func (l *logger) flush() { l.flushIf(func() bool { return true }) }

func (l *logger) flushIf(allowed func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.unlogged; len(held.statuses) > 0 && allowed() {
		l.unlogged = batch{}
		l.write("collected more zombies", held.fields(map[string]string{}))
	}
}

func about(d policy.Decision, reason, detail string) map[string]string {
	return map[string]string{
		"parent":     text.Clean(d.Parent.Name, model.MaxName),
		"parent_pid": strconv.Itoa(d.Parent.PID),
		"reason":     reason,
		"detail":     text.Clean(detail, maxDetail),
	}
}

// summarise returns the total and a list such as "250 x exit 0, 3 x SIGKILL".
func summarise(counts map[string]int) (count, list string) {
	total := 0
	others := 0
	var parts []string
	for i, name := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	}) {
		total += counts[name]
		if i < listedStatuses {
			parts = append(parts, fmt.Sprintf("%d x %s", counts[name], name))
		} else {
			others += counts[name]
		}
	}
	if others > 0 {
		parts = append(parts, fmt.Sprintf("%d others", others))
	}
	return strconv.Itoa(total), strings.Join(parts, ", ")
}
