package reapctl

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// The host of these tests is the private node.

// inCgroup prepares a command that first joins a cgroup, as a unit's does.
func inCgroup(t *testing.T, cgroup string, args ...string) *exec.Cmd {
	t.Helper()
	hierarchies := []string{"/systemd", "/pids", "/freezer"}
	if node.CgroupV2() {
		hierarchies = []string{""}
	}
	var script string
	for _, hierarchy := range hierarchies {
		dir := "/sys/fs/cgroup" + hierarchy + cgroup
		node.Must(t, os.MkdirAll(dir, 0o755))
		if hierarchy == "" {
			node.Must(t, os.WriteFile(filepath.Dir(dir)+"/cgroup.subtree_control", []byte("+pids"), 0))
		}
		script += "echo $$ >" + dir + "/cgroup.procs && "
	}
	return exec.Command("sh", append([]string{"-c", script + `exec "$@"`, "sh"}, args...)...)
}

// hostProcess is a parent outside any container.
type hostProcess int

func (p hostProcess) String() string { return fmt.Sprint(int(p)) }

func (p hostProcess) Zombies(t node.T) []procfs.Stat {
	return slices.DeleteFunc(node.Processes(t), func(s procfs.Stat) bool { return !s.Zombie() || s.PPID != int(p) })
}

// leakOnHost starts a program of that name, which holds n zombies.
func leakOnHost(t *testing.T, cgroup, name string, n int) hostProcess {
	t.Helper()
	program := filepath.Join(t.TempDir(), name)
	node.Must(t, os.Symlink(node.Build(t, "./integration/fixture"), program))
	cmd := exec.Command(program, "forget", fmt.Sprint(n), "true")
	if cgroup != "" {
		cmd = inCgroup(t, cgroup, cmd.Args...)
	}
	p := hostProcess(start(t, cmd).Process.Pid)
	awaitZombies(t, p, n)
	return p
}

func TestHostProcesses(t *testing.T) {
	server, neighbour := leakOnHost(t, "/system.slice/api.service", "server", 7), leakOnHost(t, "/system.slice/api.service", "neighbour", 2)
	loose, etcd := leakOnHost(t, "", "loose", 3), leakOnHost(t, "", "etcd", 2)

	// This test is not parallel, so no containerd runs yet.
	contains(t, expect(t, 0, nil, "status", patient), "server["+server.String()+"] api.service 7", "explain --pid "+server.String())
	contains(t, expect(t, 0, nil, "explain", "--pid", server.String(), patient),
		"Unit: api.service", "7 x true <defunct>", "Next: reapctl collect --pid "+server.String())
	contains(t, expect(t, 0, nil, "collect", "--pid", loose.String(), patient), "collected 3 of 3")
	contains(t, expect(t, 3, nil, "collect", "--pid", etcd.String(), patient), "etcd and the API server are left alone")

	threads, err := procfs.Tasks(int(server))
	node.Must(t, err)
	for _, verb := range []string{"explain", "collect"} {
		contains(t, expect(t, 1, nil, verb, "--pid=1", patient), "PID 1 is refused")
		contains(t, expect(t, 5, nil, verb, "--pid", fmt.Sprint(threads[1]), patient), "is a thread, and its process is --pid "+server.String())
		contains(t, expect(t, 5, nil, verb, "--pid", fmt.Sprint(server.Zombies(t)[0].PID), patient), "its parent is --pid "+server.String())
		for _, pid := range []string{"0", "-1", "4194305"} {
			contains(t, expect(t, 5, nil, verb, "--pid="+pid, patient), "no such process")
		}
	}

	d := node.StartDaemon(t, node.Config{})
	c := d.Run(t, node.Spec{ID: "api", Shim: node.Stock, Args: forget("4")})
	inside := hostProcess(c.PID()) // the harness would take api.service for the container
	awaitZombies(t, inside, 4)
	var status struct {
		Containers []container
		Host       []struct {
			PID                int `json:"host_pid"`
			Name, Unit, Cgroup string
			Zombies            int
		} `json:"host_processes"`
	}
	node.Must(t, json.Unmarshal([]byte(expect(t, 0, d, "status", "-o", "json", patient)), &status))
	got := fmt.Sprint(status.Host)
	contains(t, got, fmt.Sprintf("[{%d server api.service /system.slice/api.service 7}", server))
	for _, p := range status.Host {
		if p.PID == c.PID() || len(status.Containers) != 1 {
			t.Errorf("a container is listed with the host: %+v", status)
		}
	}

	node.SetConfig(t, "report-only = true")
	contains(t, expect(t, 3, nil, "collect", "--pid", server.String(), patient), "says report-only")
	node.SetConfig(t, "protect-control-plane = false")
	contains(t, expect(t, 0, nil, "collect", "--pid", etcd.String(), patient), "collected 2 of 2")
	contains(t, expect(t, 0, nil, "collect", "--pid", server.String(), patient), "collected 7 of 7")
	for p, want := range map[counted]int{server: 0, loose: 0, etcd: 0, neighbour: 2, inside: 4} {
		hasZombies(t, p, want)
	}
}

func TestAgentCollectsFromTheNamedUnits(t *testing.T) {
	const file, unit = "/etc/reapshim/units.toml", "/system.slice/web-1.service"
	first, second := leakOnHost(t, unit, "first", 3), leakOnHost(t, unit, "second", 4)
	etcd, other := leakOnHost(t, unit, "etcd", 2), leakOnHost(t, "/system.slice/other.service", "other", 2)
	node.WriteFile(t, file, "[[unit]]\nname = 'web-*'\ncolect = 'eager'")
	t.Cleanup(func() { _ = os.Remove(file) })
	a := serve(t, start(t, inOwnCgroupNamespace(t, command(t, nil, "agent", "--collect", "--listen=127.0.0.1:0", "--interval=300ms", patient))))
	a.await(t, "reapshim_agent_units_config_error 1")
	a.stderr.Await(t, "colect")

	node.WriteFile(t, file, "[[unit]]\nname = 'web-*'\ncollect = 'eager'\ngrace = '1s'")
	a.await(t, collectedBy("systemd/web-1.service", "", "", 7))

	// The unit outlives the process by which the agent found it.
	process, err := os.FindProcess(int(first))
	node.Must(t, err)
	node.Must(t, process.Kill())
	start(t, inCgroup(t, unit, node.Build(t, "./integration/fixture"), "forget", "5", "true"))
	a.await(t, collectedBy("systemd/web-1.service", "", "", 12))
	for p, want := range map[counted]int{second: 0, etcd: 2, other: 2} {
		hasZombies(t, p, want)
	}
}
