package reapctl

import (
	"os"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/settings"
)

func TestChartWritesNoConfigThatARunningShimWouldReject(t *testing.T) {
	const bounded = "collect = \"bounded\"\n"
	released, today := release.Release("3bdb0da").Versions(t)
	node.SetConfig(t, "")
	node.Must(t, os.Remove(settings.DefaultPath))
	apply := func(code int, config string) string {
		return expect(t, code, nil, "node-config", "--mode=install", "--agent-etc="+t.TempDir(), "--config.toml="+config)
	}
	runPod := func(shim, name string) {
		node.StartDaemon(t, node.Config{Shim: shim}).RunPod(t, node.PodSpec{Namespace: "shop", Name: name})
	}

	runPod(today.Shim, "new")
	apply(0, bounded)
	apply(0, "collect = \"eager\"\n")
	runPod(released.Shim, "old")
	if out := apply(1, bounded); !strings.Contains(out, `["shop/old"]`) {
		t.Errorf("the refusal is: %s", out)
	}
	if config := node.ReadFile(t, settings.DefaultPath); !strings.Contains(config, "eager") {
		t.Errorf("the node config is now: %s", config)
	}
	apply(0, "collect = \"off\"\n")
}
