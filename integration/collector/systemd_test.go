//go:build k8s

package collector_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

const leakingPod = `
apiVersion: v1
kind: Pod
metadata: {name: leaker, namespace: leak}
spec:
  nodeName: %s
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -c, "until [ -e /programs/go ]; do sleep 0.1; done; exec %s forget %s"]
      volumeMounts: [{name: programs, mountPath: /programs}]
  volumes: [{name: programs, hostPath: {path: /opt/programs}}]
`

// Most nodes run like this: a kubelet names the cgroups, and systemd makes them.
func TestThePodsLimitCountsUnderTheSystemdDriver(t *testing.T) {
	node.Must(t, muslStatic.build())
	cluster := kube.Shared(t)
	m := cluster.AddMachine(t, kube.MachineSpec{SystemdCgroup: true})
	m.Run(t, node.Build(t, "./cmd/reapctl"), "install", "--default", "--shim", node.ShimPath(t))
	m.Run(t, "cp", "-r", programDir(), "/opt/programs")

	cluster.AddNamespace(t, "leak")
	cluster.Apply(t, fmt.Sprintf(leakingPod, m.Name, muslStatic.command, atTheLimit(1)))
	uid := cluster.AwaitPod(t, "leak", "leaker", "Ready", kube.Pod.Ready).Metadata.UID
	slice := "kubepods-besteffort-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"
	m.Run(t, "systemctl", "set-property", "--runtime", slice, fmt.Sprint("TasksMax=", limit))
	m.Run(t, "touch", "/opt/programs/go")

	await(t, func() string { return cluster.Kubectl(t, "logs", "--namespace", "leak", "leaker") }, "done")
	if report := m.Run(t, node.Build(t, "./cmd/reapctl"), "explain", "leak/leaker"); !strings.Contains(report, fmt.Sprint("used of ", limit)) {
		t.Errorf("the limit was not in force:\n%s", report)
	}

	// A reload makes systemd write its own figure again.
	cluster.Apply(t, strings.ReplaceAll(fmt.Sprintf(leakingPod, m.Name, muslStatic.command, "70 0 0"), "leaker", "holder"))
	uid = cluster.AwaitPod(t, "leak", "holder", "Ready", kube.Pod.Ready).Metadata.UID
	slice = "kubepods-besteffort-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"
	m.Run(t, "systemctl", "set-property", "--runtime", slice, fmt.Sprint("TasksMax=", limit))
	file := node.PidsDir("kubepods.slice/kubepods-besteffort.slice/"+slice) + "/pids.max"
	for range 2 {
		node.Eventually(t, "the loan", func() bool { return strings.TrimSpace(m.Run(t, "cat", file)) == fmt.Sprint(lent) })
		m.Run(t, "systemctl", "daemon-reload")
	}
	if property := m.Run(t, "systemctl", "show", "--property=TasksMax", slice); !strings.Contains(property, fmt.Sprint("=", limit)) {
		t.Errorf("systemd has %s", property)
	}
}
