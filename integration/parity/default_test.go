package parity_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// recordingDaemon starts a containerd whose runc keeps each spec that it is
// given. The bundle cannot tell, as the shim puts the original back.
func recordingDaemon(t *testing.T, version string) (d *node.Daemon, specOf func(id string) string) {
	dir := t.TempDir()
	node.WriteFile(t, filepath.Join(dir, "runc"), fmt.Sprintf(`#!/bin/sh
for arg; do
	[ "$last" = --bundle ] && cp "$arg/config.json" %s/"${arg##*/}.json"
	last=$arg
done
exec %s "$@"
`, dir, node.Program(t, "runc")))
	return node.StartDaemon(t, node.Config{Version: version, Path: []string{dir}}), func(id string) string {
		return node.ReadFile(t, filepath.Join(dir, id+".json"))
	}
}

func TestAsTheDefaultAPodGetsTheStockSpec(t *testing.T) {
	sandboxPID := regexp.MustCompile(`/proc/\d+/`)
	for _, version := range node.Versions {
		t.Run(version, func(t *testing.T) {
			d, specOf := recordingDaemon(t, version)
			// What runc got for a pod, without the names that each pod has to itself.
			run := func(shim node.Shim) (*node.PodContainer, string) {
				pod := d.RunPod(t, node.PodSpec{Shim: shim, Name: "shop"})
				c := pod.Run(t, node.PodContainerSpec{Name: "app", Args: []string{"/fixture", "idle"}})
				names := strings.NewReplacer(pod.ID, "SANDBOX", c.ID, "CONTAINER",
					pod.Config.GetMetadata().GetUid(), "UID", pod.Config.GetLinux().GetCgroupParent(), "CGROUP")
				return c, sandboxPID.ReplaceAllString(names.Replace(specOf(pod.ID)+specOf(c.ID)), "/proc/PID/")
			}
			_, want := run(node.Stock)
			c, got := run(node.Default)
			if got != want {
				t.Errorf("runc got\n%s\nand from the stock shim\n%s", got, want)
			}
			if decision := c.Decision(t); decision.Injected || decision.Reason != "not-asked" {
				t.Errorf("the decision is %+v", decision)
			}
			if _, named := run(node.Ours); !strings.Contains(named, "reapshim-init") {
				t.Errorf("a pod of the RuntimeClass has no init in\n%s", named)
			}
		})
	}
}

func TestAsTheDefaultSettingsAskForTheInit(t *testing.T) {
	node.SetConfig(t, "[[rule]]\nnamespace = 'ci'\ninit = 'auto'\n")
	for name, c := range map[string]struct {
		pod  node.PodSpec
		want string
	}{
		"init":              {node.PodSpec{Annotations: map[string]string{"reapshim/init": "auto"}}, "injected"},
		"signals":           {node.PodSpec{Annotations: map[string]string{"reapshim/signals.app": "all"}}, "injected"},
		"a rule":            {node.PodSpec{Namespace: "ci"}, "injected"},
		"another container": {node.PodSpec{Annotations: map[string]string{"reapshim/init.db": "always"}}, "not-asked"},
	} {
		t.Run(name, func(t *testing.T) {
			c.pod.Shim = node.Default
			app := node.Shared(t).RunPod(t, c.pod).Run(t, node.PodContainerSpec{Name: "app", Args: []string{"/fixture", "idle"}})
			if got := app.Decision(t); got.Reason != c.want {
				t.Errorf("the decision is %+v, want %s", got, c.want)
			}
		})
	}
}

func TestAsTheDefaultTheCollectorStillWatches(t *testing.T) {
	t.Parallel()
	pod := node.Shared(t).RunPod(t, node.PodSpec{Shim: node.Default, Annotations: map[string]string{"reapshim/collect": "eager", "reapshim/grace": "1s"}})
	c := pod.Run(t, node.PodContainerSpec{Args: []string{"/fixture", "idle"}})
	c.Exec(t, "sh", "-c", "sleep 0.1 >/dev/null 2>&1 &")
	node.Eventually(t, "the orphan to die", func() bool { return len(c.Zombies(t)) == 1 })
	node.Eventually(t, "its collection", func() bool { return len(c.Zombies(t)) == 0 })
	if got := c.Decision(t); got.Reason != "not-asked" {
		t.Errorf("the decision is %+v", got)
	}
}
