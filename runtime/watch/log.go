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
	// summaryEvery spaces the sums of the collections that were no news.
	summaryEvery = time.Hour
	// maxKinds bounds the kinds of collection that are remembered. Further ones are
	// only summed.
	maxKinds = 64

	listedStatuses = 12
	listedFailures = 8
	maxDetail      = 512
)

// logger writes a container's log lines. Only the first collection of each kind
// gets one. The others are summed into a later line, so that every status taken is
// accounted for.
type logger struct {
	write   func(msg string, fields map[string]string)
	limiter *rate.Limiter

	// mu also keeps helpers from calling write, or Config.Collected, at once.
	mu       sync.Mutex
	logged   map[kind]bool
	unlogged batch
	troubles map[string]string // the last error under each message
}

// kind is what tells one leak from another.
type kind struct {
	parent, child string
	reason        policy.Reason
	evidence      model.Evidence
	failed        bool
}

// batch counts collected zombies by their status, and by their evidence.
type batch struct {
	began              time.Time
	statuses, evidence map[string]int
}

func (b *batch) add(exits []model.Exit) {
	if b.statuses == nil {
		b.began = time.Now()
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
	return &logger{write: write, logged: map[kind]bool{}, limiter: rate.NewLimiter(rate.Every(logEvery), logBurst)}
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
	if len(exits) == 0 {
		return
	}
	k := kind{d.Parent.Name, exits[0].Name, d.Reason, exits[0].Evidence, len(failures) > 0}
	// What an operator asks for is always news.
	known := (l.logged[k] || len(l.logged) >= maxKinds) && d.Reason != policy.Requested
	if known || !l.limiter.Allow() {
		l.unlogged.add(exits)
		return
	}
	if len(l.logged) < maxKinds {
		l.logged[k] = true
	}
	var b batch
	b.add(exits)
	fields := b.fields(about(d, string(d.Reason), d.Detail))
	fields["child"] = text.Clean(exits[0].Name, model.MaxName)
	if len(failures) > 0 {
		fields["failures"] = strings.Join(failures, ", ")
	}
	l.write("collected zombies", fields)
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

// catchUp logs the sum of what was held back, if that is due.
func (l *logger) catchUp() { l.sumUp(summaryEvery) }

func (l *logger) flush() { l.sumUp(0) }

func (l *logger) sumUp(after time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.unlogged; len(held.statuses) > 0 && time.Since(held.began) >= after {
		l.unlogged = batch{}
		l.write("collected more zombies", held.fields(map[string]string{"since": held.began.UTC().Format(time.RFC3339)}))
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
