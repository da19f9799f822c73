// Package rescue runs the shim's engine, package watch, inside reapctl: for
// containers that no reapshim watches, and for processes on the host.
package rescue

import (
	"context"
	"errors"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/watch"
)

// Watch starts the engine on what scope covers. config gives the settings and
// the callbacks.
func Watch(scope census.Container, config watch.Config) (*watch.Watcher, error) {
	config.Container = scope
	config.Spawn = (&spawner{scope: scope}).spawn
	return watch.Start(config)
}

// OnDemand is an engine that collects only when it is asked to.
type OnDemand struct{ *watch.Watcher }

// Open returns an OnDemand, which the caller must Stop.
func Open(scope census.Container, s settings.Settings) (OnDemand, error) {
	s.Collect = settings.CollectOff
	w, err := Watch(scope, watch.Config{Settings: s})
	return OnDemand{w}, err
}

// Collect collects as a shim does for `reapctl collect`. What has ended holds no zombies.
func (e OnDemand) Collect(ctx context.Context, dryRun bool) (model.Collection, error) {
	outcomes, err := e.CollectNow(ctx, dryRun)
	if errors.Is(err, watch.ErrStopped) {
		err = nil
	}
	return watch.Summarise(outcomes), err
}

// Examine takes a census with the evidence, which takes a second if there are
// zombies. It has no verdicts, because no policy is at work.
func Examine(ctx context.Context, scope census.Container) (*model.Census, error) {
	e, err := Open(scope, settings.Default())
	if err != nil {
		return nil, err
	}
	defer e.Stop()
	// A dry run waits until the zombies are old enough to be looked into.
	if _, err := e.CollectNow(ctx, true); err != nil {
		return nil, err
	}
	report, err := e.Report(ctx)
	report.Findings = nil
	return report.Summary(), err
}
