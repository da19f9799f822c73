//go:build conformance

package conformance

import (
	"errors"
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/shimname"
)

var (
	focus = flag.String("focus", "", "run only upstream's tests that match this `pattern`")
	criu  = flag.Bool("criu", false, "run the checkpoint tests too, which need a criu that knows the kernel")
)

func TestMain(m *testing.M) { node.Main(m) }

// A variant is a way to run a suite.
type variant struct {
	name   string
	shim   node.Shim
	config string // the node config, if any
}

var (
	stock    = variant{name: "stock", shim: node.Stock}
	never    = variant{name: "never", shim: node.Ours, config: `init = "never"` + "\n"}
	defaults = variant{name: "defaults", shim: node.Ours}
	// nodeDefault is what `reapctl install --default` sets up.
	nodeDefault = variant{name: "node-default", shim: node.Default}
)

// A suite is one of upstream's.
type suite struct {
	// run returns the results, and the log of the daemon and its shims. What
	// it writes for people to read goes in files whose names start with prefix.
	run func(t *testing.T, shim node.Shim, prefix string) (results, string)
	// differences holds the tests that fail when the workload is not PID 1,
	// with the reason. docs/dev/conformance.md names them too.
	differences map[string]string
}

// check runs the suite under the stock shim, and then in each variant of ours.
func (s suite) check(t *testing.T, name string, ours ...variant) {
	// A newer runc is there if the machine's own is too old for some tests.
	t.Setenv("PATH", filepath.Join(node.Tools(), "conformance/runc/bin")+":"+os.Getenv("PATH"))
	serveImages(t)
	dir := filepath.Join(node.Tools(), "conformance", "results")
	node.Must(t, os.MkdirAll(dir, 0o755))

	var baseline results
	for _, v := range append([]variant{stock}, ours...) {
		t.Run(v.name, func(t *testing.T) {
			if v != stock && baseline == nil {
				t.Fatal("there is no run under the stock shim to compare with")
			}
			if v.config != "" {
				node.SetConfig(t, v.config)
			}
			prefix := filepath.Join(dir, name+"-"+v.name)
			got, log := s.run(t, v.shim, prefix)
			t.Logf("%v; the output is in %s.log", got, prefix)
			for _, test := range got.with(failed) {
				t.Logf("failed: %s", test)
			}
			checkDecisions(t, v, log)

			var differences map[string]string
			switch v {
			case stock:
				// On a node where little works, any shim would match the stock one.
				if len(got.with(passed)) <= 10*len(got.with(failed)) {
					t.Fatal("too little passes under the stock shim for a comparison to mean anything")
				}
				baseline = got
			case defaults:
				differences = s.differences
			}
			expected := maps.Clone(baseline)
			maps.DeleteFunc(expected, func(name string, _ outcome) bool { return lostOwnRace(name, got[name]) })
			for _, problem := range compare(expected, got, differences) {
				t.Error(problem)
			}
		})
	}
}

// lostOwnRace reports whether an outcome comes from a race inside an upstream test,
// and so says nothing about the shim.
func lostOwnRace(name string, got outcome) bool {
	switch got {
	case skipped:
		return strings.Contains(name, "NRI plugin synchronization")
	case failed: // it counts progress events before all have come, and runs no container
		return strings.HasPrefix(name, "TestTransferImport")
	case passed: // it may count our init before the shell has started its child
		return name == "TestContainerPids"
	}
	return false
}

var decision = regexp.MustCompile(`injected=(true|false)`)

// checkDecisions makes sure, from what the shims logged, that the run was the
// one that it claims to be.
func checkDecisions(t *testing.T, v variant, log string) {
	t.Helper()
	all, injected := len(decision.FindAllString(log, -1)), strings.Count(log, "injected=true")
	t.Logf("reapshim ran %d containers, %d of them with its init", all, injected)
	// critest's AppArmor tests all use custom profiles, which init=auto leaves alone.
	auto := injected > 0 || v == defaults && strings.Contains(log, "reason=apparmor")
	if (all > 0) != (v.shim != node.Stock) || auto != (v == defaults) {
		t.Errorf("that does not fit the variant %q", v.name)
	}
}

// shimPath returns what a handler's runtime_path says for the shim.
func shimPath(t *testing.T, shim node.Shim) string {
	switch shim {
	case node.Stock:
		return ""
	case node.Default:
		link := filepath.Join(t.TempDir(), shimname.Default)
		node.Must(t, os.Symlink(node.ShimPath(t), link))
		return link
	}
	return node.ShimPath(t)
}

// runLogged runs a suite's program with its output in a file, and returns the
// output. That some of its tests fail is for the comparison to judge.
func runLogged(t *testing.T, cmd *exec.Cmd, path string) []byte {
	t.Helper()
	log, err := os.Create(path)
	node.Must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		node.Must(t, err)
	}
	return []byte(node.ReadFile(t, path))
}
