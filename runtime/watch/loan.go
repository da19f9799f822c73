package watch

import (
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
)

// loan is what the policy last wanted to lend to the container and to its pod.
type loan struct {
	container, pod int
	err            error
}

// lend makes, renews or ends the loans. The caller holds reading.
func (w *Watcher) lend(container, pod int) {
	if w.config.Container.Scope == census.OneProcess {
		return // the process shares its cgroup's limit with others
	}
	if !w.updating.TryLock() {
		return // a poll follows the update
	}
	defer w.updating.Unlock()
	w.loan = loan{container, pod, w.census.Lend(container, pod)}
	w.log.trouble("could not lend pids, so a fork has to fail before a leak is collected", w.loan.err)
}

// keepLoan maintains the loans in a poll that takes no census. It renews ours,
// makes them again if someone has rewritten pids.max, and ends those left by a
// collector that has died.
func (w *Watcher) keepLoan(container, pod model.Usage) {
	if w.loan.container+w.loan.pod+container.Lent+pod.Lent > 0 {
		w.lend(w.loan.container, w.loan.pod)
	}
}

// Updating keeps the loan from overwriting a limit that the caller is about to
// write. done asks for a poll, because the new limit may leave little room.
func (w *Watcher) Updating() (done func()) {
	w.updating.RLock()
	return func() {
		w.updating.RUnlock()
		w.Poke()
	}
}
