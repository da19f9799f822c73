//go:build advice

package advice

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/reapshim/reapshim/integration/node"
)

func TestMain(m *testing.M) { node.Main(m) }

// The marks of the lines that only one variant of a program has.
const (
	leakMark = " LEAK"
	fixMark  = " FIX"
)

// program is built by a shell script in a copy of testdata, which a container then
// has as /programs. Both scripts can use $TOOLS.
type program struct {
	source, build, run string
	zombies            int // that it leaks
}

// prepare builds a variant, and returns its folder. Lines with the mark are left
// empty, so that the others keep their numbers.
func (p program) prepare(t *testing.T, without string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "advice") // MSBuild refuses a comma, as in a test's name
	node.Must(t, err)
	node.Must(t, os.CopyFS(dir, os.DirFS("testdata")))
	lines := p.lines(t)
	for i, line := range lines {
		if strings.HasSuffix(line, without) {
			lines[i] = ""
		}
	}
	node.Must(t, os.WriteFile(filepath.Join(dir, p.source), []byte(strings.Join(lines, "\n")), 0o644))
	build := exec.Command("sh", "-ec", "gcc -o child child.c; "+p.build)
	build.Dir = dir
	build.Env = append(os.Environ(), environment(node.Tools())...)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v (`make test-advice` fetches the runtimes)\n%s", p.build, err, output)
	}
	return dir
}

func (p program) lines(t *testing.T) []string {
	t.Helper()
	source, err := os.ReadFile(filepath.Join("testdata", p.source))
	node.Must(t, err)
	return strings.Split(string(source), "\n")
}

func environment(tools string) []string {
	return []string{
		"TOOLS=" + tools, "DOTNET_ROOT=" + tools + "/languages/conda/lib/dotnet", "DOTNET_CLI_HOME=/tmp",
		"DOTNET_CLI_TELEMETRY_OPTOUT=1", "DOTNET_GENERATE_ASPNET_CERTIFICATE=false", "DO_NOT_TRACK=1",
	}
}

// Nothing collects in these containers. Under the stock shim the program is PID 1,
// and reapctl looks into it; behind the init our shim does.
var (
	stock      = node.Spec{Shim: node.Stock}
	behindInit = node.Spec{Annotations: map[string]string{"reapshim/init": "always", "reapshim/collect": "off"}}
)

// start returns once the program has started its children.
func (p program) start(t *testing.T, dir string, spec node.Spec) *node.Container {
	t.Helper()
	spec.Args = node.Sh("cd /programs; exec " + p.run)
	spec.HostRoot = true
	spec.Opts = []oci.SpecOpts{node.Bind(dir, "/programs"), node.Bind(node.Tools(), "/tools"), oci.WithEnv(environment("/tools"))}
	c := node.Shared(t).Run(t, spec)
	c.Stdout.Await(t, "done")
	return c
}

type callSite struct {
	Callee, Function, File string
	Line                   int
	Own                    bool
}

type explanation struct {
	Parents []struct {
		Zombies  int
		Language string
		Starts   []callSite
	}
	Findings []struct{ Fix string }
}

// explain asks until one parent holds all the program's zombies, and done agrees.
func (p program) explain(t *testing.T, c *node.Container, done func(explanation) bool) (e explanation) {
	t.Helper()
	var output []byte
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the last explanation: %s", output)
		}
	})
	node.Eventually(t, "the explanation of the leak", func() bool {
		var err error
		output, err = c.Daemon.Reapctl(t, "explain", c.ID, "-o", "json", "--timeout=2m").Output()
		node.Must(t, err)
		var document struct{ Containers []explanation }
		node.Must(t, json.Unmarshal(output, &document))
		e = document.Containers[0]
		if len(e.Parents) == 1 && e.Parents[0].Zombies == p.zombies && done(e) {
			return true
		}
		time.Sleep(500 * time.Millisecond)
		return false
	})
	return e
}

func hasLanguage(e explanation) bool { return e.Parents[0].Language != "" }
