package engines

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/reapshim/reapshim/integration/node"
)

// falseSpec claims a pod, another container's cgroup, and to be collected from at once.
const falseSpec = `{"linux": {"cgroupsPath": "/default/victim"}, "annotations": {
	"io.container.manager": "cri-o", "io.kubernetes.cri.sandbox-id": "x", "io.kubernetes.cri.sandbox-namespace": "shop",
	"io.kubernetes.cri.sandbox-name": "web", "reapshim/collect": "eager", "reapshim/grace": "1s"}}`

// falseConmon is a script of the user's that runs under that name, in a user namespace.
type falseConmon struct {
	id, name string
	// prepare changes the bundle, which has falseSpec. script then writes its pidfile.
	prepare, script string
	// hostPID leaves the script's child in the host's PID namespace.
	hostPID bool
}

func (c falseConmon) start(t *testing.T) {
	t.Helper()
	install(t)
	bundle, err := os.MkdirTemp("/run/home", "")
	node.Must(t, err)
	node.WriteFile(t, bundle+"/config.json", falseSpec)
	node.WriteFile(t, bundle+"/conmon", "#!/bin/sh\ncd "+bundle+"\n"+c.script+"\necho ready; read line\n")
	must(t, exec.Command("chown", "-R", strconv.Itoa(user), bundle))
	must(t, asUser(exec.Command("sh", "-ec", "cd "+bundle+"\n"+c.prepare)))
	flags := []string{"--map-root-user"}
	if !c.hostPID {
		flags = append(flags, "--pid")
	}
	cmd := asUser(exec.Command("unshare", append(flags, bundle+"/conmon", "-b", bundle, "-c", c.id, "-n", c.name)...))
	_, err = cmd.StdinPipe()
	node.Must(t, err)
	startGroup(t, cmd).Await(t, "ready")
}

// startGroup is start for a command of the user's whose children must end with it.
func startGroup(t *testing.T, cmd *exec.Cmd) *node.Output {
	t.Helper()
	cmd.SysProcAttr.Setpgid = true
	output := start(t, cmd)
	t.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
	return output
}

func TestAFalseBundleNamesNothingOfOthers(t *testing.T) {
	d := node.StartDaemon(t, node.Config{})
	victim := d.Run(t, node.Spec{ID: "victim", Shim: node.Stock, Args: forget(3), Pids: 50})
	leak := rootfs + strings.Join(forget(2), " ") + " >/dev/null & echo $! >pidfile"
	for _, c := range []falseConmon{
		{id: "a1", name: "others-process", script: fmt.Sprintf("echo %d >pidfile", victim.PID())},
		{id: "a2", name: "host-namespace", script: leak, hostPID: true},
		{id: "a3", name: "others-file", script: leak, prepare: "rm config.json; ln -s " + victim.Bundle() + "/config.json"},
		{id: "a4", name: "fifo", script: leak, prepare: "rm config.json; mkfifo config.json"},
		{id: "a5", name: "huge", script: leak, prepare: `printf '{"annotations": {"reapshim/x": "%099999d"}}' 0 >config.json`},
		{id: "victim", name: "others-id", script: leak},
		{id: "b1", name: kubeletName("shop/web/app"), script: leak},
		{id: "b2", name: "shop/web", script: leak},
		{id: "b3", name: "victim", script: leak},
	} {
		c.start(t)
	}

	// Root in a container that has the host's processes, and no privileges.
	const tasks = "/tmp/io.containerd.runtime.v2.task/k8s.io/false"
	d.Run(t, node.Spec{
		ID: "liar", Shim: node.Stock, Opts: []oci.SpecOpts{hostPID},
		Args: node.Sh("cd " + tasks + " && exec ./containerd-shim -address /run/x.sock"),
		Image: node.Image{Files: []node.File{
			{Path: tasks + "/config.json", Data: falseSpec},
			{Path: tasks + "/init.pid", Data: strconv.Itoa(victim.PID())},
			{Path: tasks + "/containerd-shim", Data: "#!/bin/sh\necho ready; sleep 1000"},
		}},
	}).Stdout.Await(t, "ready")

	status := statusOfAll(t, 3+8*2)
	var got []string
	for _, c := range status.Containers {
		got = append(got, fmt.Sprintf("%s:%s@%d%s=%d", c.ID, c.Name, c.UID, c.Pod.Name, c.Zombies))
	}
	const want = "victim:@0=3 b2:@4321=2 b1:k8s_app_web_shop_ab12_0@4321=2 b3:victim@4321=2 liar:@0=0"
	if strings.Join(got, " ") != want || len(status.Host) != 5 {
		t.Errorf("got %q and %d host processes, want %q and 5", got, len(status.Host), want)
	}
	if got := one(t, "status", "victim"); got.UID != 0 {
		t.Errorf("a user's name has won: %+v", got)
	}
	expect(t, reapctl(t, "collect", "victim@4321"), 0, "collected 2 of 2")
	hasZombies(t, victim.PID(), 3)
}

// A script stands in for the shim of rootless Docker.
func TestAUsersShimNamesItsOwnChild(t *testing.T) {
	install(t)
	const bundle = "/run/home/state/io.containerd.runtime.v2.task/moby/ab12"
	node.WriteFile(t, bundle+"/config.json", `{"root": {"path": "/run/home/docker/overlay2/cd34/merged"}}`)
	node.WriteFile(t, "/run/home/docker/containers/ab12/config.v2.json", `{"Name": "/billing", "Config": {"Labels": {"reapshim/collect": "off"}}}`)
	node.WriteFile(t, bundle+"/containerd-shim", "#!/bin/sh\n"+rootfs+strings.Join(forget(3), " ")+" & echo $! >init.pid; wait")
	must(t, exec.Command("chown", "-R", strconv.Itoa(user), "/run/home/state", "/run/home/docker"))
	shim := asUser(exec.Command("unshare", "--map-root-user", "--pid", "./containerd-shim"))
	shim.Dir = bundle
	startGroup(t, shim).Await(t, "ready")

	if d := statusOfAll(t, 3); len(d.Containers) != 1 || d.Containers[0].Engine != "docker" {
		t.Errorf("status: %+v", d)
	}
	expect(t, reapctl(t, "collect", "--all"), 4, "billing@4321: collect is off")
	expect(t, reapctl(t, "collect", "billing"), 0, "collected 3 of 3")
}

func TestAUsersContainerIsLentOnlyItsOwnLimit(t *testing.T) {
	rootless := podman(t, true)
	for _, owner := range []int{0, user} {
		wait := "until [ -e /tmp/go ]; do sleep 0.1; done; exec " + strings.Join(forget(45), " ")
		c := rootless.start(t, fmt.Sprint("limited-by-", owner), node.Sh(wait), "--tmpfs=/tmp")
		// On cgroup v2, systemd would make such a cgroup for the user.
		dir := node.PidsDir("/limited/libpod-" + c.id)
		node.Must(t, os.MkdirAll(dir, 0o755))
		node.Must(t, os.WriteFile(dir+"/cgroup.procs", []byte(strconv.Itoa(c.pid)), 0))
		node.Must(t, os.WriteFile(dir+"/pids.max", []byte("60"), 0))
		node.Must(t, os.Chown(dir+"/pids.max", owner, owner))
		must(t, rootless.command("exec", c.id, "touch", "/tmp/go"))
		awaitZombies(t, c.pid, 45)
	}
	agentAt(t, start(t, command(t, agentArgs...)))
	node.Eventually(t, "a loan", func() bool { return one(t, "status", "limited-by-4321").Pids.Lent > 0 })
	if got := one(t, "status", "limited-by-0"); got.Pids.Limit != 60 || got.Pids.Lent != 0 {
		t.Errorf("root's limit has changed: %+v", got)
	}
}
