package install

import (
	"context"
	"fmt"
	"sync"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
	"github.com/reapshim/reapshim/shim/api"
)

const whenReady = "When ready, install without --report-only, set the chart's reportOnly=false, or remove that key from " + settings.DefaultPath + "."

// strays names the pods whose shims do not follow the node config as it is now. A
// shim of an earlier release reads it only when it creates a container.
type strays struct {
	collecting []string // although the config forbids it
	idle       []string // although the config allows it
	silent     []string // their shims do not answer, and the config forbids it
}

// findStrays asks each shim what it goes by, since versions cannot be put in order.
func (in *installer) findStrays(ctx context.Context) (found strays) {
	bundles, _ := host.Bundles(in.containerd.State) // the other checks report an error
	config, err := settings.Load(settings.DefaultPath)
	if err != nil {
		config = nil
	}
	byShim := map[string][]node.Bundle{}
	for _, b := range bundles {
		if b.Ours && !b.Sandbox && b.ShimAddress != "" && b.PID != 0 {
			byShim[b.ShimAddress] = append(byShim[b.ShimAddress], b)
		}
	}
	var adding sync.Mutex
	var group sync.WaitGroup
	for address, bundles := range byShim {
		group.Go(func() {
			answer, _ := askWatcher(ctx, address) // nil stands for the error
			adding.Lock()
			defer adding.Unlock()
			for _, b := range bundles {
				found.add(b, answer, config)
			}
		})
	}
	group.Wait()
	return found
}

// add judges one container. answer is nil if the shim gave none, and config if it is broken.
func (s *strays) add(b node.Bundle, answer *api.StatusResponse, config *settings.Config) {
	name := text.Clean(b.Label(), 320)
	forbidden := config == nil || config.Resolve(b.Annotations).LeftAlone != ""
	if answer == nil && forbidden {
		s.silent = append(s.silent, name)
	}
	for _, c := range answer.GetContainers() {
		if c.GetId() != b.ID || c.GetSettings() == nil {
			continue
		}
		set := c.GetSettings()
		switch holdsBack := c.GetConfigError() != "" || set.GetDisabled() || set.GetLeftAlone() != ""; {
		case forbidden && !holdsBack && set.GetCollect() != string(settings.CollectOff):
			s.collecting = append(s.collecting, name)
		case !forbidden && holdsBack:
			s.idle = append(s.idle, name)
		}
	}
}

func (s strays) findings() (findings []finding) {
	const why = "a shim of an earlier release keeps the settings that a container started with, and so "
	if len(s.collecting) > 0 {
		findings = append(findings, warning("old-shims", why+"still collects from "+joinNames(s.collecting), "Recreate those pods."))
	}
	if len(s.idle) > 0 {
		findings = append(findings, warning("old-shims", why+"does not yet collect from "+joinNames(s.idle), "Recreate those pods."))
	}
	if len(s.silent) > 0 {
		findings = append(findings, warning("old-shims", "a shim that does not answer may still collect from "+joinNames(s.silent), "Run this again, and recreate those pods if that stays so."))
	}
	return findings
}

// nothingCollected is what holds while the node config holds reapshim back.
func (s strays) nothingCollected() string {
	if len(s.collecting)+len(s.silent) > 0 {
		return "nothing is collected, except from the containers named below"
	}
	return "nothing is collected"
}

// checkSettings judges the node config.
func checkSettings(s strays) finding {
	const noInit = ", and no new container gets the init"
	switch config, err := settings.Load(settings.DefaultPath); {
	case err != nil:
		return failed("settings", err.Error(), "Fix the file. Until then "+s.nothingCollected()+noInit+".")
	case config.Disabled():
		return warning("settings", "disabled: "+s.nothingCollected()+noInit, "Remove that key from "+settings.DefaultPath+".")
	case config.ReportOnly() && config.RulesLiftReportOnly():
		return warning("settings", "report-only, except where a rule says report-only = false", whenReady)
	case config.ReportOnly():
		return warning("settings", "report-only: zombies are reported, "+s.nothingCollected()+noInit, whenReady)
	case !exists(settings.DefaultPath):
		return ok("settings", "the defaults")
	}
	return ok("settings", settings.DefaultPath)
}

// settingsNote says why an installed reapshim holds back, if it does.
func settingsNote(s strays) string {
	switch f := checkSettings(s); f.Status {
	case statusFailed:
		return fmt.Sprintf("%s. %s", f.Detail, f.Advice)
	case statusWarning:
		return fmt.Sprintf("%s says %s.", settings.DefaultPath, f.Detail)
	case statusOK:
	}
	return ""
}
