// Package node finds what runs on this machine and who watches it, and asks them.
// Our shim watches its own containers, and an agent the rest. Only where nobody
// does, or nobody answers, does this package run the engine itself.
package node

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/shim/api"
	"github.com/reapshim/reapshim/shim/reaper"
)

// DefaultTimeout is how long an operator waits for a watcher, unless --timeout says otherwise.
const DefaultTimeout = 2 * time.Second

// otherShim is why a container that does not run under reapshim has no init of ours.
const otherShim model.InitReason = "other-shim"

// Node is this machine, as one command sees it.
type Node struct {
	// Address and Namespace narrow it to one containerd, and to one of its namespaces.
	// Either may be empty.
	Address, Namespace string
	// Timeout is how long to wait for a watcher, or for /proc.
	Timeout time.Duration
	// Agent is set within an agent that collects, and is asked in place of the
	// agents' sockets.
	Agent Watcher
}

// Container is a container's record, and the way to its processes and its watcher.
type Container struct {
	record.Target
	Bundle Bundle

	watcher   Watcher // nil unless one has answered
	watchedAs string  // its id there
	origins   map[string]string
	// unanswered says why somebody who may watch it could not be asked.
	unanswered error
}

// Targets returns the records of containers.
func Targets(containers []Container) []record.Target {
	targets := make([]record.Target, len(containers))
	for i, c := range containers {
		targets[i] = c.Target
	}
	return targets
}

// Read returns a container for each bundle that still exists, in the same order.
// Every watcher is asked at once, so any number of hung ones cost one timeout.
func (n Node) Read(ctx context.Context, bundles []Bundle) []Container {
	return n.read(ctx, bundles, func(Bundle) bool { return true })
}

// read completes only the containers that are wanted. The others have just their watcher's answer.
func (n Node) read(ctx context.Context, bundles []Bundle, wanted func(Bundle) bool) []Container {
	shims := n.askShims(ctx, bundles)
	agents := sync.OnceValue(func() agentAnswers { return n.askAgents(ctx) })
	containers := make([]Container, len(bundles))
	var group sync.WaitGroup
	for i, b := range bundles {
		group.Go(func() {
			containers[i] = n.ask(b, shims, agents)
			if wanted(b) {
				n.complete(ctx, &containers[i])
			}
		})
	}
	group.Wait()

	// A container that was deleted while we read it is no failure.
	return slices.DeleteFunc(containers, func(c Container) bool {
		return c.Error != "" && c.Bundle.deleted()
	})
}

// shimAnswers asks each shim once, by its address.
type shimAnswers map[string]func() (*api.StatusResponse, error)

func (n Node) askShims(ctx context.Context, bundles []Bundle) shimAnswers {
	answers := shimAnswers{}
	for _, b := range bundles {
		if b.Ours && b.ShimAddress != "" && answers[b.ShimAddress] == nil {
			answers[b.ShimAddress] = sync.OnceValues(func() (*api.StatusResponse, error) {
				return n.shim(b).Status(ctx, &api.StatusRequest{})
			})
		}
	}
	return answers
}

// ShimStandsBy asks our shim whether it leaves a container to the agent. known is
// false if the shim has not said.
func (n Node) ShimStandsBy(ctx context.Context, b Bundle) (standsBy, known bool) {
	c := newContainer(b)
	err := n.fromShim(&c, n.askShims(ctx, []Bundle{b}))
	return c.ShimStandsBy(), err == nil && c.Settings != nil
}

// newContainer returns a container of which only the bundle is known.
func newContainer(b Bundle) Container {
	c := Container{Bundle: b, Target: record.Target{Identity: b.Identity, State: record.Unknown, PID: b.PID, Shim: shimName(b), Init: b.Init}}
	c.Probes = b.probes()
	if !b.Ours {
		c.Init = model.InitDecision{Reason: otherShim, Detail: "the container does not run under reapshim"}
	}
	return c
}

func (n Node) ask(b Bundle, shims shimAnswers, agents func() agentAnswers) Container {
	c := newContainer(b)
	c.unanswered = n.fromShim(&c, shims)
	if !b.Sandbox && !c.Watched() {
		c.unanswered = cmp.Or(c.unanswered, agents().fill(&c))
	}
	return c
}

// complete takes the census if no watcher has, and says what is missing.
func (n Node) complete(ctx context.Context, c *Container) {
	var localErr error
	if c.Census == nil && c.Bundle.PID != 0 {
		localErr = n.countLocally(ctx, c)
	}
	// A bundle appears a moment before its shim, and goes a moment after it.
	if c.State != record.Running && errors.Is(c.unanswered, errNotRunning) {
		c.unanswered = nil
	}
	if err := cmp.Or(c.unanswered, localErr); err != nil {
		c.Error = err.Error()
	}
}

func (n Node) fromShim(c *Container, shims shimAnswers) error {
	ask := shims[c.Bundle.ShimAddress]
	if ask == nil {
		return nil
	}
	shim, err := ask()
	for _, known := range shim.GetContainers() {
		if known.GetId() != c.ID {
			continue
		}
		c.ShimVersion = shim.GetShimVersion()
		c.ShimPanics = shim.GetShimPanics()
		init := known.GetInit()
		c.Init = model.InitDecision{Injected: init.GetInjected(), Reason: model.InitReason(init.GetReason()), Detail: init.GetDetail()}
		c.take(n.shim(c.Bundle), known, "the shim")
	}
	return err
}

// take fills in what any watcher says.
func (c *Container) take(watcher Watcher, from *api.Container, who string) {
	c.watcher = watcher
	c.watchedAs = from.GetId()
	c.origins = from.GetSettingOrigins()
	c.ConfigError = cmp.Or(from.GetConfigError(), c.ConfigError)
	c.Refusal = reaper.DecodeSkip(from.GetRefusal())
	c.Settings = nil
	if c.Refusal == nil {
		c.Settings = reaper.DecodeSettings(from.GetSettings())
	}
	totals := reaper.DecodeTotals(from)
	if c.Totals != nil { // from a shim that stands by
		totals.ReapedByShim = c.Totals.ReapedByShim
	}
	c.Totals = totals
	for _, e := range from.GetRecentExits() {
		c.RecentExits = append(c.RecentExits, reaper.DecodeExit(e))
	}
	if e := from.GetLastCollected(); e != nil {
		c.LastCollected = new(reaper.DecodeExit(e))
	}
	if census := from.GetCensus(); census != nil {
		c.State = record.Running
		c.Census = reaper.DecodeCensus(census)
	}
	if problem := from.GetCensusError(); problem != "" {
		c.Error = who + " cannot take a census: " + problem
	}
}

func (n Node) countLocally(ctx context.Context, c *Container) error {
	if c.Bundle.Err != nil {
		return c.Bundle.Err
	}
	census, err := walk(ctx, c.Bundle.Dir, n.Timeout, c.Bundle.Scope, summary)
	switch {
	case procfs.Gone(err):
		c.State = record.Stopped
		return nil
	case err == nil:
		c.State = record.Running
		c.Census = census
	}
	return err
}

// shimName shortens containerd-shim-NAME-v2 to NAME.
func shimName(b Bundle) string {
	if b.Ours {
		return record.OurShim
	}
	if b.ShimBinary == "" {
		return "unknown"
	}
	name := strings.TrimPrefix(filepath.Base(b.ShimBinary), "containerd-shim-")
	return strings.TrimSuffix(strings.TrimSuffix(name, "-v1"), "-v2")
}
