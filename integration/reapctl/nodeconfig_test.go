package reapctl

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/settings"
)

// withoutSettings starts a test on a node that has no node config and no units.toml.
func withoutSettings(t *testing.T) {
	node.SetConfig(t, "")
	node.Must(t, os.Remove(settings.DefaultPath))
	t.Cleanup(func() { _ = os.Remove(settings.UnitsPath) })
}

// chartStep runs the step in which the chart writes its values on the node.
func chartStep(t *testing.T, mode, config, units string) string {
	t.Helper()
	values, err := json.Marshal(map[string]string{"mode": mode, "nodeConfig": config, "hostUnits": units})
	node.Must(t, err)
	dir := t.TempDir()
	node.WriteFile(t, dir+"/values.json", string(values))
	return expect(t, 0, nil, "node-config", "--mode="+mode, "--agent-etc="+t.TempDir(), "--values="+dir)
}

func TestChartLeavesTheNodeConfigWhileAShimRuns(t *testing.T) {
	withoutSettings(t)
	chartStep(t, "install", "collect = \"eager\"\n", "")
	node.StartDaemon(t, node.Config{}).RunPod(t, node.PodSpec{})
	contains(t, chartStep(t, "uninstall", "", ""), "pods still run")
	contains(t, node.ReadFile(t, settings.DefaultPath), "eager")
}

func TestChartOpensTheSettingsOfEachRelease(t *testing.T) {
	release.Each(t, func(t *testing.T, r release.Release) {
		if r == release.First {
			return // its chart wrote no settings
		}
		withoutSettings(t)
		if release.Recording() {
			// The chart has a value of its own for the node's report-only.
			values := strings.Replace(node.ReadFile(t, "testdata/every-key.toml"), "report-only = false\n", "", 1)
			chartStep(t, "install", values, node.ReadFile(t, "testdata/every-unit-key.toml"))
			r.Record(t, "config.toml", node.ReadFile(t, settings.DefaultPath))
			r.Record(t, "units.toml", node.ReadFile(t, settings.UnitsPath))
		}
		config := r.Read(t, "config.toml")
		units := r.Read(t, "units.toml")
		node.WriteFile(t, settings.DefaultPath, config)
		node.WriteFile(t, settings.UnitsPath, units)

		// The step fails if it does not know a key in these values, or if it takes
		// the node's files for an operator's.
		chartStep(t, "install", config+"# new\n", units+"# new\n")
		contains(t, node.ReadFile(t, settings.DefaultPath), "# new")
		contains(t, node.ReadFile(t, settings.UnitsPath), "# new")
	})
}
