package kube

import (
	"bytes"
	"cmp"
	_ "embed" // for boot.sh
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/reapshim/reapshim/integration/node"
)

//go:embed boot.sh
var bootScript string

// Busybox names the image that every machine has: busybox and /fixture. It
// stands in for the image of that name, so that the examples run unchanged.
const Busybox = "docker.io/library/busybox:1.37"

// MachineSpec describes a machine.
type MachineSpec struct {
	Containerd string // one of node.Versions; the newest if empty

	// SystemdCgroup chooses the systemd cgroup driver over cgroupfs. With it, on
	// cgroup v1, systemd 252 can leave a sandbox outside its devices cgroup.
	// `runc ps` then lists nothing, and a restarting containerd 1.7 drops the
	// pod, under the stock shim too.
	SystemdCgroup bool
}

// Machine is a stock node: systemd, and containerd as one of its units.
type Machine struct {
	MachineSpec
	Name string // also the name of the Kubernetes node
	IP   string

	cluster *Cluster
	home    string
	pods    string
	pid     int // systemd's, as the tests see it
}

var machines atomic.Int32

// AddMachine boots a machine and waits until pods can be scheduled onto it. It
// leaves the cluster when t ends.
func (c *Cluster) AddMachine(t node.T, spec MachineSpec) *Machine {
	t.Helper()
	m := c.boot(t, spec)
	m.Import(t, node.Pause.Archive(t))
	m.Run(t, "systemctl", "start", "kubelet")
	t.Cleanup(func() { m.Leave(t) })
	Await(t, m.Name+" to be Ready", func() error {
		n, err := Get[Node](c, "/api/v1/nodes/"+m.Name)
		if err == nil && (!n.Status.Conditions.Ready() || len(n.Spec.Taints) > 0) {
			err = fmt.Errorf("it is %+v", n)
		}
		return err
	})
	return m
}

// Boot starts a machine that belongs to no cluster and has no network.
func Boot(t node.T, spec MachineSpec) *Machine {
	t.Helper()
	return new(Cluster).boot(t, spec)
}

func (c *Cluster) boot(t node.T, spec MachineSpec) *Machine {
	t.Helper()
	if _, err := os.Stat("/lib/systemd/systemd"); err != nil {
		t.Fatalf("systemd is missing: run `make k8s-tools`")
	}
	n := machines.Add(1)
	spec.Containerd = cmp.Or(spec.Containerd, node.Versions[0])
	m := &Machine{MachineSpec: spec, Name: fmt.Sprint("machine-", n), cluster: c}
	m.IP, m.pods, m.home = fmt.Sprintf(machineFormat, n+1), fmt.Sprintf(podsFormat, n), filepath.Join(home, m.Name)
	m.furnish(t)

	log, err := os.OpenFile(m.home+"/systemd.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	node.Must(t, err)
	defer log.Close()
	cmd := exec.Command(m.home + "/boot.sh")
	cmd.Env = []string{
		"PATH=" + machinePath, "HOME_DIR=" + m.home, "NAME=" + m.Name, "ADDRESS=" + m.IP, "GATEWAY=" + bridgeIP,
		"SYSCTLS=" + strings.Join(kubeletSysctls, " "),
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Setsid:     true,
	}
	node.Must(t, cmd.Start())
	m.pid = cmd.Process.Pid
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	t.Cleanup(func() {
		if t.Failed() {
			for _, name := range []string{"systemd", "containerd", "kubelet"} {
				t.Logf("%s on %s logged:\n%s", name, m.Name, tailOf(filepath.Join(m.home, name+".log"), 15))
			}
		}
		_ = cmd.Process.Kill()
		<-exited
	})

	ip(t, fmt.Sprintf("link add %s type veth peer name eth0 netns %d", m.Name, m.pid))
	if c.Kubeconfig != "" {
		ip(t, "link set "+m.Name+" master "+bridge+" up")
		ip(t, "route add "+m.pods+" via "+m.IP)
	}
	Await(t, "systemd", func() error {
		select {
		case <-exited:
			t.Fatalf("%s did not boot", m.Name)
		default:
		}
		// Until the exec, /run may still be the private node's.
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", m.pid)); string(name) != "systemd\n" {
			return fmt.Errorf("PID 1 is %q", name)
		}
		return m.Command("systemctl", "is-active", "basic.target").Run()
	})
	m.Run(t, "systemctl", "start", "containerd")
	m.Import(t, node.Image{Name: Busybox}.Archive(t))
	return m
}

// furnish writes the upper layers of the machine's /etc and /usr.
func (m *Machine) furnish(t node.T) {
	t.Helper()
	node.WriteFile(t, m.home+"/boot.sh", bootScript)
	for path, content := range m.files() {
		node.WriteFile(t, m.home+"/files"+path, content)
		node.Must(t, os.Chmod(m.home+"/files"+path, 0o644))
	}
	programs := []string{Program(t, "runc"), Program(t, "kubelet")}
	for _, name := range []string{"containerd", "ctr", "containerd-shim-runc-v2"} {
		program, err := exec.LookPath(filepath.Join(node.Tools(), "containerd", m.Containerd, name))
		if err != nil {
			t.Fatalf("containerd %s is missing: run `make k8s-tools`", m.Containerd)
		}
		programs = append(programs, program)
	}
	bin := m.home + "/files/usr/local/bin"
	node.Must(t, os.MkdirAll(bin, 0o755))
	for _, program := range programs {
		node.Must(t, os.Symlink(program, filepath.Join(bin, filepath.Base(program))))
	}
}

// Leave stops the kubelet, and deletes the node and its pods from the cluster.
func (m *Machine) Leave(t node.T) {
	t.Helper()
	m.Run(t, "systemctl", "stop", "kubelet")
	m.cluster.Kubectl(t, "delete", "node", m.Name, "--ignore-not-found")
	m.cluster.Kubectl(t, "delete", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+m.Name, "--force", "--wait=false")
}

const machinePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Command prepares a command that runs on the machine, as root, in /.
func (m *Machine) Command(args ...string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(m.pid), "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--"}
	cmd := exec.Command("nsenter", append(enter, args...)...)
	cmd.Env = []string{"PATH=" + machinePath, "HOME=/run", "TMPDIR=" + os.TempDir()}
	return cmd
}

// Run runs a command on the machine. It must succeed.
func (m *Machine) Run(t node.T, args ...string) string {
	t.Helper()
	return Output(t, m.Command(args...))
}

// Path returns the name by which the tests reach one of the machine's files.
func (m *Machine) Path(path string) string {
	return fmt.Sprintf("/proc/%d/root%s", m.pid, path)
}

// ReadFile returns one of the machine's files.
func (m *Machine) ReadFile(t node.T, path string) string {
	t.Helper()
	return node.ReadFile(t, m.Path(path))
}

// Import gives the machine's kubelet the images of an OCI archive.
func (m *Machine) Import(t node.T, archive []byte) {
	t.Helper()
	cmd := m.Command("ctr", "--namespace", node.CRINamespace, "images", "import", "-")
	cmd.Stdin = bytes.NewReader(archive)
	Output(t, cmd)
}

// Bundle returns the folder in which a shim keeps a running container.
func (m *Machine) Bundle(c Container) string {
	return m.Path("/run/containerd/io.containerd.runtime.v2.task/" + node.CRINamespace + "/" + c.ID())
}

// Decision returns our shim's record of a running container. It reports false
// for a container of the stock shim.
func (m *Machine) Decision(t node.T, c Container) (node.Decision, bool) {
	t.Helper()
	bundle := m.Bundle(c)
	_, err := os.Stat(bundle + "/config.json")
	node.Must(t, err)
	data, err := os.ReadFile(bundle + "/reapshim.json")
	if os.IsNotExist(err) {
		return node.Decision{}, false
	}
	node.Must(t, err)
	var record struct{ Init node.Decision }
	node.Must(t, json.Unmarshal(data, &record))
	return record.Init, true
}
