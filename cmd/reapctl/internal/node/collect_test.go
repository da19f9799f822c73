package node

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/reapshim/reapshim/runtime/settings"
)

func TestALaterNodeConfigHoldsUnderOurShim(t *testing.T) {
	container := newContainer(Bundle{Ours: true, Annotations: map[string]string{"io.kubernetes.cri.sandbox-namespace": "bank"}})
	container.Settings = new(settings.Default())
	for config, spared := range map[string]bool{
		"disabled = true": true,
		"[[rule]]\nnamespace = 'bank'\nreport-only = true": true,
		"[[rule]]\nnamespace = 'shop'\nreport-only = true": false,
		"mistyped = true": false, // the shim has a good one
	} {
		path := filepath.Join(t.TempDir(), "config.toml")
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		var rules Rules
		rules.Load(path, time.Second)
		if set, err := new(Collector).permit(t.Context(), container, &rules); err != nil || (set.LeftAlone != "") != spared {
			t.Errorf("with %q: %+v, %v", config, set, err)
		}
	}
}
