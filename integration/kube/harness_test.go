//go:build k8s

package kube_test

import (
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

func TestKubeletCannotReachTheRealSysctls(t *testing.T) {
	const sysctl = "/proc/sys/kernel/panic"
	before := node.ReadFile(t, sysctl)
	m := kube.Shared(t).AddMachine(t, kube.MachineSpec{SystemdCgroup: true})
	after := node.ReadFile(t, sysctl)
	if masked := strings.TrimSpace(m.ReadFile(t, sysctl)); masked != "10" || after != before {
		t.Errorf("the kubelet's copy holds %q, and the real one went from %q to %q", masked, before, after)
	}

	// What the mask covered is read-only, so a kubelet that did start could do no harm.
	m.Run(t, "umount", sysctl)
	out, err := m.Command("systemctl", "restart", "kubelet").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "Assertion failed") {
		t.Errorf("starting a kubelet without a mask: %v\n%s", err, out)
	}
}
