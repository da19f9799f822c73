// Package release gives tests what earlier releases printed and stored. Each
// release's own programs wrote those files, into testdata/RELEASE of each suite.
// docs/dev/tests.md says how to add a release.
package release

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// A Release is named after its commit.
type Release string

// First is the release from before --init, the chart's node config and units.toml.
const First Release = "3bdb0da"

var recorded = []Release{First, "7e3369b"}

// superseded matches the facts of a release that have since changed on purpose.
// CHANGELOG.md announces each such change.
var superseded = map[Release]*regexp.Regexp{
	First: regexp.MustCompile(undecidedShape),
	// It had no evidence against the Go fixture's zombies. Today's is no-pidfd.
	"7e3369b": regexp.MustCompile(undecidedShape + `|\.evidence = ""$|\.collected_on\.none = |evidence="none"|\[fixture\]\.unproven_failures = `),
}

// undecidedShape was given to every PID 1 whose zombies are of its own session.
const undecidedShape = `\.shape = "orphans-or-neglected"$`

// Each runs a subtest for each release, or only for the one that is being recorded.
func Each(t *testing.T, test func(*testing.T, Release)) {
	releases := recorded
	if Recording() {
		releases = []Release{Release(os.Getenv(recordEnv))}
	}
	for _, r := range releases {
		t.Run(string(r), func(t *testing.T) { test(t, r) })
	}
}

const recordEnv = "REAPSHIM_TEST_RECORD"

// Recording reports whether `make record-release` runs the tests. The shim and
// the reapctl under test are then the release's, and the tests write its files.
func Recording() bool { return os.Getenv(recordEnv) != "" }

func (r Release) path(name string) string { return filepath.Join("testdata", string(r), name) }

// Read returns one of the release's files.
func (r Release) Read(t *testing.T, name string) string {
	t.Helper()
	return node.ReadFile(t, r.path(name))
}

// Record stores one of the release's files. It does nothing unless Recording.
func (r Release) Record(t *testing.T, name, content string) {
	t.Helper()
	if !Recording() {
		return
	}
	portable := strings.NewReplacer(node.Tools(), "/tools", node.Root(), "/checkout").Replace(content)
	node.Must(t, os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	node.Must(t, os.WriteFile(r.path(name), []byte(portable), 0o644))
}

// Check fails t if output has dropped, renamed or retyped anything in the
// release's golden file of that name. Output may hold more.
func (r Release) Check(t *testing.T, name, output string) {
	t.Helper()
	r.Record(t, name, output)
	missing, err := lost(name, r.Read(t, name), output)
	if pattern, ok := superseded[r]; ok {
		missing = slices.DeleteFunc(missing, pattern.MatchString)
	}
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
