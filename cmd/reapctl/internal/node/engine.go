package node

import (
	"context"
	"sync"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/watch"
)

// keptHelpers are shared by the watchers of a whole node.
var keptHelpers collect.Pool

var relaxSysmon = sync.OnceFunc(procfs.RelaxSysmon)

// Watch starts the engine in this process, with a way to start its helpers.
func Watch(config watch.Config) (*watch.Watcher, error) {
	config.Spawn = spawnHelper
	config.Freezer = &freezer{scope: config.Container}
	if config.Frugal {
		config.Pool = &keptHelpers
		relaxSysmon()
	}
	return watch.Start(config)
}

// watchOnDemand starts an engine that collects only when it is asked to. The
// caller must stop it.
func watchOnDemand(scope census.Container, s settings.Settings) (*watch.Watcher, error) {
	s.Collect = settings.CollectOff
	return Watch(watch.Config{Container: scope, Settings: func() settings.Settings { return s }})
}

// censusWithEvidence takes a second if there are zombies. It has no verdicts,
// because no policy is at work.
func censusWithEvidence(ctx context.Context, scope census.Container) (*model.Census, error) {
	engine, err := watchOnDemand(scope, settings.Default())
	if err != nil {
		return nil, err
	}
	defer engine.Stop()
	// A dry run waits until the zombies are old enough to be looked into.
	if _, err := engine.CollectNow(ctx, true); err != nil {
		return nil, err
	}
	engine.AwaitCauses(ctx)
	report, err := engine.Report(ctx)
	report.Outcomes = nil
	return report.Summary(), err
}
