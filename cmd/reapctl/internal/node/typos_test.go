package node

import (
	"strings"
	"testing"
)

func TestFind(t *testing.T) {
	for name, want := range map[string]string{
		"reapshim/collect.ap":         "reapshim/collect.app",
		"reapshim.io/collect":         "reapshim/collect",
		"Reapshim/init":               "reapshim/init",
		"reapshim/app.init":           "reapshim/init.app",
		"reap-shim/max_zombies.App":   "reapshim/max-zombies.app",
		"reapshim.collect":            "reapshim/collect",
		"reapshim/colect.other":       "reapshim/collect.other",
		"reapshim/collect":            "",
		"reapshim/collect.app":        "",
		"reapshim/collect.db":         "",
		"reapshim/colect":             "",
		"reapshim/ready":              "",
		"example.com/init":            "",
		"kubernetes.io/config.source": "",
		"init":                        "",
	} {
		got := FindTypos(map[string]string{name: "off"}, []string{"app", "proxy"})
		if want == "" && got != nil || want != "" && (len(got) != 1 || !strings.HasSuffix(got[0], "write "+want+".")) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func FuzzASuggestionIsCleanAndFinal(f *testing.F) {
	for _, seed := range []string{"reapshim/init.\x1b[2J", "Reapshim/app.Init", "reapshim", "/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		containers := []string{"app"}
		if found := strings.Join(FindTypos(map[string]string{name: ""}, containers), ""); strings.ContainsAny(found, "\x1b\n") {
			t.Errorf("%q", found)
		}
		if first := meant(name, containers); first != "" && len(FindTypos(map[string]string{first: ""}, containers)) > 0 {
			t.Errorf("%q leads to %q, which is ignored too", name, first)
		}
	})
}
