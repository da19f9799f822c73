// Package release gives tests the programs of the releases in hack/releases, and
// compares output with the golden files that those programs wrote.
package release

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// A Release is the name of a line of hack/releases.
type Release string

// Each runs a subtest for each release. While `make record-release` writes one
// release's golden files, it runs only that one.
func Each(t *testing.T, test func(*testing.T, Release)) {
	var names []string
	for line := range strings.Lines(node.ReadFile(t, filepath.Join(node.Root(), "hack/releases"))) {
		if fields := strings.Fields(line); len(fields) > 0 && line[0] != '#' && (recorded() == "" || recorded() == fields[0]) {
			names = append(names, fields[0])
		}
	}
	if len(names) == 0 {
		t.Fatalf("hack/releases lists no release %s", recorded())
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, Release(name)) })
	}
}

func recorded() string { return os.Getenv("REAPSHIM_TEST_RECORD") }

// Programs are the paths of a shim and a reapctl.
type Programs struct{ Shim, Reapctl string }

// Versions returns the release's programs and today's. While the golden files
// are written, both are the release's.
func (r Release) Versions(t *testing.T) (released, today Programs) {
	t.Helper()
	bin := filepath.Join(node.Tools(), "releases", string(r), "bin")
	if _, err := os.Stat(bin); err != nil {
		t.Fatalf("release %s is missing: run hack/tools.sh releases", r)
	}
	released = Programs{bin + "/containerd-shim-reap-v2", bin + "/reapctl"}
	if recorded() != "" {
		return released, released
	}
	return released, Programs{node.ShimPath(t), node.Build(t, "./cmd/reapctl")}
}

// Read returns one of the release's files in the test's testdata.
func (r Release) Read(t *testing.T, name string) string {
	t.Helper()
	return node.ReadFile(t, filepath.Join("testdata", string(r), name))
}

// Check fails t if output has dropped, renamed or retyped anything in the
// release's golden file of that name. Output may hold more.
func (r Release) Check(t *testing.T, name, output string) {
	t.Helper()
	if recorded() != "" {
		portable := strings.NewReplacer(node.Tools(), "/tools", node.Root(), "/checkout").Replace(output)
		node.Must(t, os.MkdirAll(filepath.Join("testdata", string(r)), 0o755))
		node.Must(t, os.WriteFile(filepath.Join("testdata", string(r), name), []byte(portable), 0o644))
	}
	missing, err := lost(name, r.Read(t, name), output)
	if err != nil || len(missing) > 0 {
		t.Errorf("%s of release %s has what is now missing (%v):\n%s\nThe output was:\n%.6000s", name, r, err, strings.Join(missing, "\n"), output)
	}
}

// lost lists the facts of golden that output lacks.
func lost(name, golden, output string) ([]string, error) {
	want, err := facts(name, golden)
	if err != nil {
		return nil, err
	}
	got, err := facts(name, output)
	return slices.DeleteFunc(want, func(fact string) bool { return slices.Contains(got, fact) }), err
}
