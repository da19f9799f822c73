package shim

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/inject"
	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/watch"
	"github.com/reapshim/reapshim/shim/internal/cgstats"
)

// container is what we add to one of upstream's containers. The fields above mu
// do not change once it is in the table.
type container struct {
	id, dir     string
	sandbox     bool
	cgroupsPath string
	specRead    bool
	annotations map[string]string // those of the spec that settings go by
	settings    settings.Settings // as of its creation; see settingsNow
	configError string            // why the node config was not used then, if it was not
	init        *inject.Init      // nil unless the init is mounted

	unregistered sync.Once
	stats        cgstats.Reader

	mu    sync.Mutex // never held across a call to runc or a read of /proc
	state containerState
}

// containerState is what changes over a container's life. See lifecycle.go.
type containerState struct {
	phase    phase
	decision model.InitDecision

	// These are set on the way to created.
	pid       int           // of the first process
	startTime uint64        // of the first process, whose pid may be reused
	hostPID   bool          // it shares the shim's PID namespace
	process   *pid1.Process // for use while hasInit

	// These are set on the way to running.
	started    time.Time      // when our init was started
	watcher    *watch.Watcher // for use while isWatched
	watchBegan bool           // not in a sandbox, or after watchError
	watchError string
	stops      []func() // they end the readers of the init's pipes, and the watcher
}

func (c *container) snapshot() containerState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

func (c *container) update(change func(*containerState)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.state)
}

// recordDecision logs the decision and writes it to the bundle.
func (c *container) recordDecision(ctx context.Context) {
	decision := c.snapshot().decision
	fields := logFields{"injected": decision.Injected, "reason": decision.Reason}
	if slices.Contains([]inject.Reason{inject.BadNodeConfig, inject.Failed, inject.CannotFork}, decision.Reason) {
		c.logWarning(ctx, decision.Detail, fields)
	} else {
		c.logInfo(ctx, decision.Detail, fields)
	}

	name := filepath.Join(c.dir, model.BundleRecordName)
	data, err := json.Marshal(model.BundleRecord{Version: model.BundleRecordVersion, Init: decision, ConfigError: c.configError})
	if err == nil {
		err = os.WriteFile(name+".next", data, 0o644)
	}
	if err == nil {
		err = os.Rename(name+".next", name)
	}
	if err != nil {
		fields["error"] = err
		c.logWarning(ctx, "cannot record the decision", fields)
	}
}

// table holds the containers from Create to Delete.
type table struct {
	mu   sync.Mutex
	byID map[string]*container
}

// get returns nil for an unknown id.
func (t *table) get(id string) *container {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

// list returns the containers in the order of their ids.
func (t *table) list() []*container {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.byID), func(a, b *container) int { return strings.Compare(a.id, b.id) })
}

func (t *table) add(c *container) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[string]*container{}
	}
	t.byID[c.id] = c
}

func (t *table) remove(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, id)
}
