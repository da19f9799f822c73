package census

import (
	"fmt"
	"time"

	"github.com/reapshim/reapshim/internal/model"
)

// The kernel counts failed forks but does not date them. A rise of the count is
// taken to have happened now if the previous reading is no older than this.
const (
	failureMemory = time.Minute
	// freshReading is the same for a limit that is far from full again.
	freshReading = 12 * time.Second
	// fullMark is the share of a limit, in percent, that must have been in use
	// for a failed fork to be that limit's doing.
	fullMark = 80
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

// ForkFailed reports whether a fork has failed since the last Scan, and says what
// that cost. Use can peak between two polls, and then only this count shows it.
func (c *Census) ForkFailed() (failed bool, cost time.Duration) {
	for g, last := range map[cgroup]model.Limit{c.cgroup: c.limit, c.pod: c.podLimit} {
		if last.Max > 0 {
			dirs, _, _ := g.subtree() // the next Scan reports an error
			failed = failed || failedForks(dirs) > last.FailedForks
			cost += time.Duration(3*len(dirs)) * fileCost
		}
	}
	if !failed {
		c.counted = Now()
	}
	return failed, cost
}

// readLimit fills in a Limit, given the last one.
func (w *walk) readLimit(g cgroup, usage model.Usage, last model.Limit) (model.Limit, error) {
	dirs, _, err := g.subtree()
	if err != nil {
		return model.Limit{}, err
	}
	live, err := g.liveThreads(dirs)
	if err != nil {
		return model.Limit{}, err
	}
	w.cost += time.Duration(2+4*len(dirs))*fileCost + time.Duration(live)*threadCost
	limit := last
	limit.Usage, limit.Dead, limit.FailedForks = usage, max(0, usage.Used-live), failedForks(dirs)
	if age := w.began - w.census.counted; limit.FailedForks > last.FailedForks && age <= failureMemory {
		limit.LastFailure, limit.DeadAtFailure = w.began, 0
		// The count also rises for a limit above or below this one. Kernels
		// from 6.1 on can show that this one has never been near.
		peak, err := readNumber(g.dir + "/pids.peak")
		if last.Max > 0 && age <= freshReading && (err != nil || model.Usage{Used: peak, Max: usage.Max}.Reaches(fullMark)) {
			limit.DeadAtFailure = limit.Dead
		}
	}
	return limit, nil
}
