package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/daemon"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/cri"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/internal/shimname"
)

const defaultConfig = "/etc/containerd/config.toml"

// A site is the node as one run finds it.
type site struct {
	options
	record *record
	live   *cri.Daemon // the latest look
	// restarted says that containerd may have read files of this run.
	restarted bool
	// dropped lists the flags that a rollback could not put back.
	dropped []string
}

// openSite settles which containerd is meant and where the shim goes.
func openSite(o options) (*site, error) {
	r, err := loadRecord()
	if err != nil {
		return nil, err
	}
	d, err := daemon.Find(cmp.Or(o.address, r.Address))
	if err != nil {
		return nil, err
	}
	if r.Address != "" && r.Address != d.Address {
		return nil, fmt.Errorf("reapshim is installed for the containerd at %s: uninstall it there first", r.Address)
	}
	r.Address = d.Address

	shim := filepath.Join(cmp.Or(o.binDir, defaultBinDir), shimname.Binary)
	if o.binDir != "" && r.Goal.Shim != "" && r.Goal.Shim != shim {
		return nil, fmt.Errorf("the shim is installed as %s: uninstall it before choosing another --bin-dir", r.Goal.Shim)
	}
	r.Goal.Shim = cmp.Or(r.Goal.Shim, shim)
	r.BinDirGiven = r.BinDirGiven || o.binDir != ""
	return &site{options: o, record: r}, nil
}

func (s *site) shimPath() string { return s.record.Goal.Shim }

// look takes the first look at containerd.
func (s *site) look(ctx context.Context) error {
	live, err := cri.Ask(ctx, s.record.Address)
	if err != nil {
		return err
	}
	s.live = live
	if s.record.Version != 0 {
		return nil
	}
	// With the record lost, a rollback must still return to what was installed.
	running := s.inUse()
	if target := s.target(); running.Handler == plan.Absent || running.Shim != s.shimPath() {
		if s.record.Goal = at(s.record.Goal, target); !exists(s.record.Goal.OtherShim) {
			s.record.Goal.OtherShim = ""
		}
	}
	if running.Handler == plan.Active && running.Shim == s.shimPath() {
		running.OtherShim = s.record.Goal.OtherShim
		s.record.Goal = running
	}
	return nil
}

// inUse is the goal that the node was given: by install, or else by hand.
func (s *site) inUse() plan.Goal {
	handlers := s.live.Handlers
	shim := handlers.ByName[plan.HandlerName].Path
	if s.record.Goal.Handler != plan.Absent || filepath.Base(shim) != shimname.Binary {
		return s.record.Goal
	}
	goal := plan.Goal{Handler: plan.Active, Shim: shim}
	goal.Default = goal.Owns(handlers.DefaultPath())
	if handlers.DefaultPath() == plan.LinkTo(shim) {
		goal.Init = plan.InitOnRequest
	}
	return goal
}

// configPath returns containerd's config file, or "" if nothing points to one.
func (s *site) configPath() string {
	return cmp.Or(s.config, host.ConfigOf(s.live.PID, s.live.Root), s.record.Config)
}

// readNode reads the files of the containerd that look has found.
func (s *site) readNode() (node plan.Node, err error) {
	r := s.record
	for _, name := range []string{"k0s", "microk8s"} {
		if strings.Contains(r.Address, "/"+name+"/") {
			return node, fmt.Errorf("%s manages containerd's config in a way of its own: install by hand, as docs/install.md shows", name)
		}
	}
	r.Config = s.configPath()
	if r.Config == "" && strings.Contains(r.Address, "/k3s/") {
		return node, errors.New("cannot find the data directory of k3s or rke2: give --config DATA-DIR/" + plan.RenderedConfig)
	}
	r.Config = cmp.Or(r.Config, defaultConfig)
	return host.ReadNode(s.live.Release, r.Config)
}

// findUnit settles which unit to restart, and checks that pods outlive that.
func (s *site) findUnit(ctx context.Context, node plan.Node) error {
	unit := host.Unit(s.unit)
	if unit == "" {
		var err error
		if unit, err = host.FindUnit(ctx, s.live.PID, node.Rendered()); err != nil && s.record.Unit == "" {
			return err
		}
	}
	s.record.Unit = cmp.Or(unit, s.record.Unit)
	return s.record.Unit.CheckRestart(ctx)
}

// removal is the goal of uninstall. A stopped sandbox counts too: the kubelet
// needs its handler to tear it down.
func (s *site) removal() plan.Goal {
	goal := plan.Goal{Handler: plan.Absent, Shim: s.shimPath(), OtherShim: s.record.Goal.OtherShim}
	reap, present := s.live.Handlers.ByName[plan.HandlerName]
	foreign := present && !reap.Ours(goal)
	if len(s.podsNamingUs()) > 0 && !foreign {
		goal.Handler = plan.Retired
	}
	return goal
}

func (s *site) podsNamingUs() []cri.Pod {
	return slices.DeleteFunc(slices.Clone(s.live.Pods), func(p cri.Pod) bool { return p.Handler != plan.HandlerName })
}

// shimUsers counts, by path, the containers that our shims started.
func (s *site) shimUsers() (map[string]int, error) {
	shims, err := host.Shims(s.live.State)
	users := map[string]int{}
	for _, path := range shims {
		if s.record.Goal.Owns(path) {
			users[path]++
		}
	}
	return users, err
}
