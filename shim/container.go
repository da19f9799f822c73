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

	"github.com/containerd/log"

	"github.com/reapshim/reapshim/runtime/inject"
	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/watch"
)

// container is what we add to one of upstream's containers. The fields above mu
// do not change once it is in the table.
type container struct {
	id, dir     string
	sandbox     bool
	cgroupsPath string
	settings    settings.Settings
	configError string       // why the node config was not used, if it was not
	init        *inject.Init // nil unless the init is mounted

	// changing keeps Start from beginning what Delete has already ended.
	changing sync.Mutex
	deleted  bool

	mu    sync.Mutex // never held across a call to runc
	state containerState
}

type containerState struct {
	pid       int    // of the first process; 0 until a restored container starts
	startTime uint64 // of the first process, whose pid may be reused
	hostPID   bool   // it shares the shim's PID namespace
	decision  inject.Decision
	started   time.Time
	process   *pid1.Process // nil unless our init is PID 1

	watcher    *watch.Watcher // nil before the start, in a sandbox, when disabled, and after watchError
	watchError string
	unfollow   func() // ends the readers of the init's pipes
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

func (c *container) log(ctx context.Context) *log.Entry {
	return log.G(ctx).WithField("container", c.id)
}

// record is the format of <bundle>/reapshim.json. reapctl knows our containers
// by that file, and falls back on it when the shim does not answer.
type record struct {
	Version     int             `json:"version"`
	Init        inject.Decision `json:"init"`
	ConfigError string          `json:"configError,omitempty"`
}

// announce logs the decision and records it in the bundle.
func (c *container) announce(ctx context.Context) {
	decision := c.snapshot().decision
	entry := c.log(ctx).WithField("injected", decision.Injected).WithField("reason", decision.Reason)
	if slices.Contains([]inject.Reason{inject.BadNodeConfig, inject.Failed, inject.CannotFork}, decision.Reason) {
		entry.Warn("reapshim: " + decision.Detail)
	} else {
		entry.Info("reapshim: " + decision.Detail)
	}

	name := filepath.Join(c.dir, "reapshim.json")
	data, err := json.Marshal(record{Version: 1, Init: decision, ConfigError: c.configError})
	if err == nil {
		err = os.WriteFile(name+".next", data, 0o644)
	}
	if err == nil {
		err = os.Rename(name+".next", name)
	}
	if err != nil {
		entry.WithError(err).Warn("reapshim: cannot record the decision")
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
