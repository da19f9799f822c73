//go:build conformance

package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

var critestDifferences = map[string]string{
	"[k8s.io] Security Context NamespaceOption runtime should support ContainerPID": "looks for the workload in /proc/1/cmdline",
}

func TestCritest(t *testing.T) {
	suite{run: critest{}.run, differences: critestDifferences}.check(t, "critest", never, defaults, nodeDefault)
}

// critest leaves nearly all its containers in their pod's PID namespace, which
// is CRI's default but not a kubelet's, and where our init has no place.
func TestCritestOwnPID(t *testing.T) {
	suite{run: critest{ownPID: true}.run, differences: critestDifferences}.check(t, "critest-own-pid", defaults, nodeDefault)
}

// Unlike the harness's own config this one has NRI, and makes the shim under
// test the default, for the tests that ask for no handler.
const criConfig = `version = 3
imports = []
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true
[plugins."io.containerd.cri.v1.runtime".cni]
  bin_dirs = ["/usr/lib/cni"]
  conf_dir = "/run/conformance/cni"
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  runtime_path = %q
  pod_annotations = ["reapshim/*"]
`

const cniConfig = `{"cniVersion": "1.0.0", "name": "conformance", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "10.88.0.0/16"}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}`

type critest struct{ ownPID bool }

func (c critest) run(t *testing.T, shim node.Shim, prefix string) (results, string) {
	const config = "/run/conformance/containerd.toml"
	node.WriteFile(t, config, fmt.Sprintf(criConfig, shimPath(t, shim)))
	node.WriteFile(t, "/run/conformance/cni/10.conflist", cniConfig)
	d := node.StartDaemon(t, node.Config{File: config})

	socket := d.Address
	if c.ownPID {
		socket = ownPIDProxy(t, d.Address)
	}

	// critest loads AppArmor profiles through sudo, which root may not have.
	if _, err := exec.LookPath("sudo"); err != nil {
		node.WriteFile(t, "/usr/bin/sudo", "#!/bin/sh\nexec \"$@\"\n")
	}

	report := prefix + ".json"
	node.Must(t, os.RemoveAll(report))
	args := []string{
		"--runtime-endpoint", "unix://" + socket, "--nri-socket", "/run/nri/nri.sock",
		"--ginkgo.no-color", "--ginkgo.seed", "1", "--ginkgo.json-report", report,
	}
	if *focus != "" {
		args = append(args, "--ginkgo.focus", *focus)
	}
	runLogged(t, exec.Command(tool(t, "cri-tools/critest"), args...), prefix+".log")
	log := d.Log()
	node.Must(t, os.WriteFile(prefix+".containerd.log", []byte(log), 0o644))
	got, err := parseGinkgo([]byte(node.ReadFile(t, report)))
	node.Must(t, err)
	return got, log
}
