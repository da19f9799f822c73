package census

import (
	"fmt"
	"time"

	"github.com/reapshim/reapshim/internal/model"
)

const (
	// The kernel counts failed forks but does not date them. A rise of the count is
	// taken to have happened now if the previous reading is no older than this.
	failureMemory = time.Minute
	// passMemory is for how long a limit stays passed once use is below it again.
	passMemory = 10 * time.Second
	// relieved is the share of a limit, in percent, below which it is no longer passed.
	relieved = 75
	// podTurn is how long a container that holds less than half of its pod's zombies
	// waits for the other containers to make room first.
	podTurn = 1500 * time.Millisecond
)

// Usage returns how full the container's and the pod's pids cgroups are. Where
// the pids controller is not enabled, or there is no pod, that usage is zero.
func (c *Census) Usage() (container, pod model.Usage, err error) {
	if container, err = c.cgroup.usage(); err != nil && !vanished(err) {
		return model.Usage{}, model.Usage{}, fmt.Errorf("read the container's pids limit: %w", err)
	}
	if pod, err = c.pod.usage(); err != nil && !vanished(err) {
		return model.Usage{}, model.Usage{}, fmt.Errorf("read the pod's pids limit: %w", err)
	}
	return container, pod, nil
}

// Count estimates the number of dead processes that the container started, from
// the number of pids that Usage has just found in use, and says what that cost.
// It is for noticing change: a process that starts or ends meanwhile puts it
// off by one.
func (c *Census) Count(used int) (dead int, cost time.Duration, err error) {
	dirs, _, err := c.cgroup.subtree()
	if err != nil {
		return 0, 0, fmt.Errorf("list the container's cgroups: %w", err)
	}
	live, err := c.cgroup.liveThreads(dirs)
	return max(0, used-live), time.Duration(2*len(dirs))*fileCost + time.Duration(live)*threadCost, err
}

// Peaked reports whether a limit has been passed since the last Scan, however
// briefly, and says what that cost.
func (c *Census) Peaked() (peaked bool, cost time.Duration) {
	for g, last := range map[cgroup]gauge{c.cgroup: c.limit, c.pod: c.podLimit} {
		if last.Max == 0 {
			continue
		}
		peak := g.peak()
		cost += fileCost
		if peak > 0 && peak < last.Max && peak == last.Peak { // it has never been full, so has refused no fork
			continue
		}
		dirs, _, _ := g.subtree() // the next Scan reports an error
		peaked = peaked || failedForks(dirs) > last.FailedForks || peak > max(last.Peak, last.Max)
		cost += time.Duration(3*len(dirs)) * fileCost
	}
	if !peaked {
		c.counted = Now()
	}
	return peaked, cost
}

// gauge is a pids limit as last read, and whether it has been passed.
type gauge struct {
	model.Limit
	// since and passed are when it was first and last found passed; 0 if it is not.
	since, passed time.Duration
	deadThen      int
	forkFailed    bool
}

// readLimit returns the gauge that follows the last one.
func (w *walk) readLimit(g cgroup, usage model.Usage, last gauge) (gauge, error) {
	dirs, _, err := g.subtree()
	if err != nil {
		return gauge{}, err
	}
	live, err := g.liveThreads(dirs)
	if err != nil {
		return gauge{}, err
	}
	w.cost += time.Duration(3+4*len(dirs))*fileCost + time.Duration(live)*threadCost
	limit := model.Limit{Usage: usage, Dead: max(0, usage.Used-live), FailedForks: failedForks(dirs), Peak: g.peak()}
	return last.next(limit, w.began, w.began-w.census.counted <= failureMemory), nil
}

// next returns the gauge after a new reading. A limit counts as passed when a fork
// has failed, or would have without the loan. Usage above a limit that someone has
// just lowered does not count.
func (g gauge) next(l model.Limit, now time.Duration, lastIsFresh bool) gauge {
	known := g.Used > 0 && g.Max == l.Max
	// The count of failed forks also rises when the limit of a parent or child
	// cgroup refuses a fork. Blame this limit only if it has just been full, or is
	// nearly full. Kernels before 6.1 keep no peak.
	justFull := l.Peak >= l.Max && l.Peak > g.Peak
	nearlyFull := (l.Peak == 0 || l.Peak >= l.Max) && 3*max(l.Used, g.Used) >= 2*l.Max
	failed := g.Used > 0 && lastIsFresh && l.FailedForks > g.FailedForks && (justFull || nearlyFull)
	overdrawn := known && g.Lent+l.Lent > 0 && (l.Used > max(l.Max, g.Used) || l.Peak > max(l.Max, g.Peak))
	g.Limit = l
	switch {
	case l.Max == 0:
		return gauge{Limit: l}
	case failed || overdrawn:
		if g.passed == 0 {
			g.since = now
		}
		g.passed = now
		g.deadThen = l.Dead
		g.forkFailed = failed
	case !known, 100*g.fullest() < relieved*l.Max, l.Used <= l.Max && now-g.passed > passMemory:
		return gauge{Limit: l}
	}
	return g
}

// fullest estimates the usage if the burst that passed the limit came again: the
// limit, less the zombies that have gone since. It is at least the current usage.
func (g gauge) fullest() int { return max(g.Used, g.Max-max(0, g.deadThen-g.Dead)) }

func (g gauge) overrun(owner string) model.Overrun {
	what := "has passed"
	if g.forkFailed {
		what = "had a fork fail at"
	}
	return model.Overrun{
		Detail: fmt.Sprintf("the %s %s its limit of %d pids, of which zombies hold %d", owner, what, g.Max, g.Dead),
		Excess: g.fullest() - g.Max/2, Margin: g.Max / 5, Least: g.Least(), ForkFailed: g.forkFailed,
	}
}

// overruns lists those of the container's own limits that have been passed.
func (c *Census) overruns(now time.Duration) (list []model.Overrun) {
	if c.limit.passed > 0 {
		list = append(list, c.limit.overrun("container"))
	}
	// Blame this container for the pod's limit only if its zombies are still
	// increasing.
	growing := c.shared.grew > 0 && now-c.shared.grew <= passMemory
	if pod := c.podLimit; pod.passed > 0 && growing && (2*c.limit.Dead >= pod.Dead || now-pod.since >= podTurn) {
		list = append(list, pod.overrun("pod"))
	}
	return list
}
