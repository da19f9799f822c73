package parity_test

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

func TestEveryExitCode(t *testing.T) {
	t.Parallel()
	for code := range 256 {
		if testing.Short() && code%127 > 1 {
			continue
		}
		t.Run(strconv.Itoa(code), func(t *testing.T) {
			same(t, node.Result{Code: code}, result(node.Spec{Args: node.Sh(fmt.Sprint("exit ", code))}))
		})
	}
}

func TestDeathBySegmentationFault(t *testing.T) {
	same(t, node.Result{Code: 128 + int(syscall.SIGSEGV)},
		result(node.Spec{Args: node.Sh("ulimit -c 0; ulimit -s 256; f() { f; }; f")}))
}

func TestDeathBySIGKILLThroughTheShim(t *testing.T) {
	same(t, 137, func(t *testing.T, s side) int {
		c := s.ready(t, node.Spec{Args: []string{"/fixture", "idle"}})
		c.Signal(t, syscall.SIGKILL)
		return c.Wait(t)
	})
}

func TestDeathBySIGKILLFromTheNode(t *testing.T) {
	same(t, 137, func(t *testing.T, s side) int {
		c := s.ready(t, node.Spec{Args: []string{"/fixture", "idle"}})
		node.Must(t, syscall.Kill(s.workload(t, c.PID()), syscall.SIGKILL))
		return c.Wait(t)
	})
}

func TestOOMKillShowsAsOOMKilled(t *testing.T) {
	same(t, 137, func(t *testing.T, s side) int {
		// The workload holds back until the shim has had time to watch its cgroup.
		c := s.pod(t, node.PodSpec{}).Run(t, node.PodContainerSpec{
			Args: node.Sh("until [ -e /tmp/go ]; do sleep 0.1; done; exec dd if=/dev/zero of=/dev/null bs=200M count=1"),
			Edit: func(config *cri.ContainerConfig) {
				config.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: 32 << 20, MemorySwapLimitInBytes: 32 << 20}
			},
		})
		s.checkDecision(t, c.Decision)
		node.WriteFile(t, fmt.Sprintf("/proc/%d/root/tmp/go", c.PID(t)), "")
		code := c.Wait(t).GetExitCode()
		node.Eventually(t, "the reason OOMKilled", func() bool { return c.Status(t).GetReason() == "OOMKilled" })
		return int(code)
	})
}

func TestContainerEndsWithItsWorkload(t *testing.T) {
	same(t, node.Result{Code: 3}, result(node.Spec{Args: node.Sh("sleep 1000 & (setsid sleep 1000 &); exit 3")}))
}

func TestOrphansStatusIsNotTheContainers(t *testing.T) {
	same(t, node.Result{Code: 5}, result(node.Spec{Args: node.Sh("( (exit 9) & ) | cat; exit 5")}))
}
