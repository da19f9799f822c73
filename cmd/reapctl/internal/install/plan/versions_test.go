package plan

import (
	"errors"
	"maps"
	"strings"
	"testing"
)

const (
	v1Runtimes = "plugins.cri.containerd.runtimes"
	typeLine   = `runtime_type = "io.containerd.runc.v2"`
)

func runcTables(runtimes string) string {
	return "[" + runtimes + ".runc]\n" + typeLine + "\n[" + runtimes + ".runc.options]\nSystemdCgroup = true\n"
}

func refusal(t *testing.T, n Node, goal Goal) *Refusal {
	t.Helper()
	_, err := Make(n, goal)
	r, ok := errors.AsType[*Refusal](err)
	if !ok {
		t.Fatalf("got %v, want a refusal of %q", err, n.Files)
	}
	return r
}

func TestTheLinesToAddToVersion1Work(t *testing.T) {
	for name, c := range map[string]struct {
		text    string
		systemd bool
	}{
		"no version":   {runcTables(v1Runtimes), true},
		"version 1":    {"version = 1\n" + runcTables(v1Runtimes), true},
		"only options": {"[" + v1Runtimes + ".runc.options]\nSystemdCgroup = true\n", true},
		"no handler":   {"[plugins.cri]\nsandbox_image = 'pause'\n", false},
		"other plugin": {"[plugins.linux]\nshim_debug = true\n", false},
	} {
		t.Run(name, func(t *testing.T) {
			lines := refusal(t, plainNode(v17, c.text), handlerOnly).ByHand
			if !strings.Contains(lines, "["+v1Runtimes+".reap]") {
				t.Fatalf("the lines are\n%s", lines)
			}
			edited := plainNode(v17, c.text+lines)
			handlers, err := edited.Handlers()
			if err != nil || handlers.Check(handlerOnly) != nil || handlers.ByName[HandlerName].SystemdCgroup() != c.systemd {
				t.Fatalf("got %+v, %v from\n%s", handlers, err, c.text+lines)
			}
			reach(t, reach(t, edited, handlerOnly), absent)
		})
	}
}

// On 1.x a table "runtimes" replaces the built-in one, and its runtime_type.
func TestAMissingRuntimeTypeIsAskedFor(t *testing.T) {
	gpu := "version = 2\n[" + oldSection.String() + "]\ndefault_runtime_name = 'nvidia'\n[" + oldRuntimes + ".nvidia]\n" + typeLine + "\n"
	systemd := "[" + oldRuntimes + ".nvidia.options]\nSystemdCgroup = true\n"
	options := "[" + oldRuntimes + ".runc.options]\nSystemdCgroup = true\n"
	for _, text := range []string{gpu, gpu + systemd, gpu + systemd + options, "version = 2\n" + options} {
		if got := refusal(t, plainNode(v17, text), handlerOnly).Reason; !strings.Contains(got, typeLine) || !strings.Contains(got, "["+oldRuntimes+".runc]") {
			t.Errorf("got %q for\n%s", got, text)
		}
	}
	reach(t, plainNode(v17, gpu+systemd+runcTables(oldRuntimes)), handlerOnly)
}

func TestImportsOfAnotherVersion(t *testing.T) {
	v2 := "version = 2\n" + runcTables(oldRuntimes)
	v3 := "version = 3\n" + runcTables(newRuntimes)
	v24 := Release{2, 4, 2}
	for name, c := range map[string]struct {
		node Node
		runc string // the file whose runc handler has the last word
	}{
		"2.2 drops the import's handlers": {plainNode(v22, v3, v2), root},
		"2.2 drops the root's handlers":   {plainNode(v22, v2, v3), drop},
		"2.2 has only the import's":       {plainNode(v22, "version = 3\n", v2), drop},
		"2.4 merges both":                 {plainNode(v24, v3, v2), drop},
		"2.4 has only the import's":       {plainNode(v24, "version = 3\n", v2), drop},
	} {
		t.Run(name, func(t *testing.T) {
			roundTrip(t, c.node)
			installed := reach(t, c.node, asDefault)
			if !strings.Contains(installed.Files[c.runc], addedNote) {
				t.Errorf("runc is not changed in %s: %q", c.runc, installed.Files)
			}
			for path, text := range installed.Files {
				if strings.Contains(text, oldRuntimes) && strings.Contains(text, newRuntimes) {
					t.Errorf("%s has both versions' tables, and one hides the other:\n%s", path, text)
				}
			}
		})
	}
}

func TestUninstallRemovesATableOfTheWrongVersion(t *testing.T) {
	stock := plainNode(v22, "version = 3\n"+runcTables(newRuntimes), "version = 2\n"+runcTables(oldRuntimes))
	n := reach(t, stock, handlerOnly)
	// What the first release wrote for --default.
	n.Files[drop] += "\n" + headerNote + "[" + newRuntimes + ".runc]\n  runtime_path = \"" + shim + "\"" + addedNote +
		"\n  pod_annotations = [\"reapshim/*\"]" + addedNote + "\n"
	if got := reach(t, n, absent).Files; !maps.Equal(got, stock.Files) {
		t.Errorf("uninstall leaves %q", got)
	}
}

func TestEveryRelease2MergesImports(t *testing.T) {
	for _, release := range []Release{{2, 0, 0}, v20} {
		roundTrip(t, renderedNode(t, release))
	}
}
