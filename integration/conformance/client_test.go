//go:build conformance

package conformance

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

func TestClient(t *testing.T) {
	suite{run: client, differences: map[string]string{
		"TestContainerPids": "counts the container's processes",
	}}.check(t, "client", never, defaults, nodeDefault)
}

var remark = regexp.MustCompile(`(?m)^ +\w+_test\.go:\d+: .*\n`)

// client runs containerd's integration/client, which starts its own daemon
// and, with -v, prints the daemon's log last.
func client(t *testing.T, shim node.Shim, prefix string) (results, string) {
	// Some tests name the stock runtime outright, and some run only under that
	// name. So our shim takes the name, as it does behind runtime_path.
	first := t.TempDir()
	switch stockName := filepath.Join(first, "containerd-shim-runc-v2"); shim {
	case node.Ours:
		node.Must(t, os.Symlink(shimPath(t, shim), stockName))
	case node.Default:
		// A link would hide the name that tells the shim how it was reached.
		node.WriteFile(t, stockName, "#!/bin/sh\nexec '"+shimPath(t, shim)+"' \"$@\"\n")
	}
	if *focus == "" {
		node.Program(t, "lsof") // without it, a test for leaked pipes finds none
	}
	dir := tool(t, "containerd")
	path := []string{first, dir, filepath.Join(node.Tools(), "containerd", node.Versions[0]), os.Getenv("PATH")}

	cmd := exec.Command(filepath.Join(dir, "client.test"), "-test.root", "-test.v", "-test.parallel=2",
		"-test.timeout=20m", "-test.run="+*focus, "-no-criu="+strconv.FormatBool(!*criu))
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "PATH="+strings.Join(path, ":"), "TEST_RUNTIME="+string(node.Stock))
	output := runLogged(t, cmd, prefix+".log")
	if *criu {
		// That is in the guest, whose files do not outlast the run.
		t.Logf("the tests said:\n%s", bytes.Join(remark.FindAll(output, 40), nil))
	}
	return parseGoTest(output), string(output)
}
