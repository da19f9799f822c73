//go:build k8s

package kube_test

import (
	"os"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

func TestKubeletCannotReachTheRealSysctls(t *testing.T) {
	const sysctl = "/proc/sys/kernel/panic"
	before, err := os.ReadFile(sysctl)
	node.Must(t, err)
	m := kube.Shared(t).AddMachine(t, kube.MachineSpec{SystemdCgroup: true})
	after, err := os.ReadFile(sysctl)
	node.Must(t, err)
	if masked := strings.TrimSpace(m.ReadFile(t, sysctl)); masked != "10" || string(after) != string(before) {
		t.Errorf("the kubelet's copy holds %q, and the real one went from %q to %q", masked, before, after)
	}

	// What the mask covered is read-only, so a kubelet that did start could do no harm.
	m.Run(t, "umount", sysctl)
	out, err := m.Command("systemctl", "restart", "kubelet").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "Assertion failed") {
		t.Errorf("starting a kubelet without a mask: %v\n%s", err, out)
	}
}
