package report

import (
	"fmt"
	"math"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

// outlook gives a leak's own rate, and the first limit that it would meet.
func (l leak) outlook() string {
	if l.c.Census == nil {
		return ""
	}
	var rate string
	if perMinute := l.perMinute(); perMinute >= 10 {
		rate = fmt.Sprintf("They come at about %g a minute.", math.Round(perMinute))
	} else if perMinute > 0 {
		rate = fmt.Sprintf("They come at about %.1f a minute.", perMinute)
	}
	return sentences(rate, l.firstLimit())
}

func (l leak) firstLimit() string {
	pids, ofPod := l.c.Tightest()
	limit := fmt.Sprintf("pids limit of %d", pids.Limit)
	if ofPod {
		limit = "pod's " + limit
	}
	switch {
	case pids.Limit > 0 && pids.Used >= pids.Limit+pids.Lent:
		return fmt.Sprintf("The %s is used up, so every fork fails.", limit)
	case pids.Limit > 0 && pids.Used >= pids.Limit:
		return fmt.Sprintf("The %s is used up, and forks draw on the loan.", limit)
	case l.perMinute() <= 0:
		return ""
	}
	var growth float64 // of all the container's leaks
	for _, other := range leaksOf(l.c) {
		growth += max(other.perMinute(), 0)
	}
	const prefix = "If none were collected or waited for, they would fill"
	ceiling := l.c.Ceiling
	room := float64(pids.Limit - pids.Used)
	switch {
	case pids.Limit > 0 && (ceiling.Name == "" || room <= float64(ceiling.Room)):
		return fmt.Sprintf("%s the %s in about %s.", prefix, limit, roughly(room/growth))
	case ceiling.Memory:
		return fmt.Sprintf("%s %s in about %s, and the container would be killed.", prefix, ceiling.Name, roughly(float64(ceiling.Room)/growth))
	case ceiling.Name != "":
		return fmt.Sprintf("%s %s in about %s.", prefix, ceiling.Name, roughly(float64(ceiling.Room)/growth))
	}
	return ""
}

// otherLimits is what explain adds to the outlook.
func (l leak) otherLimits() string {
	if l.parents == 0 {
		return ""
	}
	const recreate = "pods must be recreated to get a new value."
	var parts []string
	switch pids, ofPod := l.c.Tightest(); {
	case l.c.Pod.Name == "", l.verdict() == record.Contained:
	case pids.Limit == 0 && l.perMinute() > 0:
		parts = append(parts, "No pids limit keeps this pod from using up the node's pids. The kubelet's podPidsLimit sets one; "+recreate)
	case ofPod && l.fillsLimit():
		parts = append(parts, "That limit is the kubelet's podPidsLimit; "+recreate)
	}
	if program := l.c.Programs[l.held.HostPID]; program.MaxProcesses > 0 {
		parts = append(parts, fmt.Sprintf("The parent's ulimit -u is %d: its forks fail once user %d has that many threads and zombies on the whole node.",
			program.MaxProcesses, program.UID))
	}
	return sentences(parts...)
}

func roughly(minutes float64) string {
	switch d := time.Duration(min(minutes, 1e7) * float64(time.Minute)); {
	case d < 2*time.Minute:
		return Count(max(1, int(d.Seconds())), "second")
	case d < 2*time.Hour:
		return Count(int(d.Minutes()), "minute")
	case d < 48*time.Hour:
		return Count(int(d.Hours()), "hour")
	default:
		return Count(int(d.Hours()/24), "day")
	}
}
