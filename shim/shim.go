// Package shim decorates containerd's runc shim. Upstream's task service does
// all that it does in the stock shim; we add the init, the collector and the
// reports around it, and fall back to it whenever any of those fails.
package shim

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"

	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/manager"
	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/task"
	upstream "github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/pkg/shutdown"
	"github.com/containerd/containerd/v2/plugins"
	upstreamversion "github.com/containerd/containerd/v2/version"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"

	"github.com/reapshim/reapshim/internal/version"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/shim/exits"
)

const runtimeName = "io.containerd.reap.v2"

// Main runs the binary in the role that its arguments ask for.
func Main() {
	if len(os.Args) > 1 && os.Args[1] == collect.HelperArg {
		collect.HelperMain()
		return
	}
	keepRuncOnPath()
	// Upstream gives the shim four processors. With more than one, each goroutine
	// that becomes ready wakes another thread, and each has memory of its own. The
	// environment stays as it is, because runc is slower on one.
	runtime.GOMAXPROCS(1)
	upstreamversion.Revision = "containerd " + upstreamversion.Version
	upstreamversion.Version = version.String()

	starter := &starter{Shim: manager.NewShimManager(runtimeName)}
	if os.Args[len(os.Args)-1] == "start" {
		noteName(os.Args[0])
		if err := starter.translate(os.Args[1:]); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", runtimeName, err)
			os.Exit(1)
		}
	}
	registry.Register(&plugin.Registration{
		Type:     plugins.TTRPCPlugin,
		ID:       "task",
		Requires: []plugin.Type{plugins.EventPlugin, plugins.InternalPlugin},
		InitFn:   func(ic *plugin.InitContext) (any, error) { return newService(ic) },
	})
	upstream.RunShim(context.Background(), starter)
}

func newService(ic *plugin.InitContext) (*service, error) {
	publisher, err := dependency[upstream.Publisher](ic, plugins.EventPlugin, "publisher")
	if err != nil {
		return nil, err
	}
	lifetime, err := dependency[shutdown.Service](ic, plugins.InternalPlugin, "shutdown")
	if err != nil {
		return nil, err
	}
	s := &service{
		ctx: ic.Context,
		id:  flag.Lookup("id").Value.String(),
		hub: exits.New(ic.Context, exits.NewBus(ic.Properties[plugins.PropertyTTRPCAddress])),
	}
	s.events = &eventFilter{Publisher: publisher, exited: s.noteExit}
	if s.TTRPCTaskService, err = task.NewTaskService(ic.Context, s.events, lifetime); err != nil {
		return nil, fmt.Errorf("start containerd's task service: %w", err)
	}
	s.children = newChildTracker(s.reportAdopted)
	s.children.attach()
	lifetime.RegisterCallback(func(context.Context) error {
		return guard.Do("shutdown", func() { s.hub.Close() })
	})
	return s, nil
}

func dependency[T any](ic *plugin.InitContext, kind plugin.Type, id string) (instance T, err error) {
	found, err := ic.GetByID(kind, id)
	if err != nil {
		return instance, fmt.Errorf("find the plugin %s: %w", id, err)
	}
	instance, ok := found.(T)
	if !ok {
		return instance, fmt.Errorf("plugin %s is a %T", id, found)
	}
	return instance, nil
}
