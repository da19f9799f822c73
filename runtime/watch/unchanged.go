package watch

// unchanged reports whether the snapshot still has the container's zombies, at a fifth
// of the cost of a census: no pid has come or gone, and no parent has waited for a
// child. The caller holds reading.
func (w *Watcher) unchanged() bool {
	s := w.snapshot
	// Only then do the polls keep the evidence and the limits up to date.
	if !w.collectsOnEvidence() || s.Container.Used == 0 || s.Truncated || w.pace.near() {
		return false
	}
	container, pod, err := w.census.Usage()
	podChanged := pod.Max != s.Pod.Max || pod.Max > 0 && pod != s.Pod.Usage // a snapshot has a pod only with a limit
	if err != nil || container != s.Container.Usage || podChanged {
		return false
	}
	if peaked, _ := w.census.Peaked(); peaked {
		return false
	}
	dead, _, err := w.census.Count(container.Used)
	return err == nil && dead == s.Container.Dead && dead == s.Zombies() && w.census.NoneReaped()
}
