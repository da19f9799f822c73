package engines

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// user runs the rootless engines.
const user = 4321

// rootfs is the root file system of every container that an engine runs here.
const rootfs = "/run/rootfs"

var installed sync.Once

// install puts Debian's Docker and Podman on the node, where any user can run them.
func install(t *testing.T) {
	t.Helper()
	if _, err := os.Stat(node.Tools() + "/engines"); err != nil {
		t.Fatal("Docker and Podman are missing: run hack/tools.sh engines")
	}
	installed.Do(func() {
		const script = `set -e
			mkdir /run/engines && mount --bind "$1/engines" /run/engines
			ln -sf /run/engines/usr/bin/* /run/engines/usr/sbin/* /usr/bin/
			for library in /run/engines/lib/*-gnu/*.so.* /run/engines/usr/lib/*-gnu/*.so.*; do
				target=/usr/lib/${library#*/lib/}
				[ -e "$target" ] || ln -s "$library" "$target"
			done
			mkdir -p $2/bin $2/etc $2/tmp $2/proc $2/sys $2/dev $2/run
			cp "$3" $2/fixture && cp "$4" $2/bin/busybox && chroot $2 /bin/busybox --install -s /bin
			echo "tester:x:$5:$5::/run/home:/bin/sh" >>/etc/passwd
			chmod 1777 /dev/shm
			install -d -o $5 -g $5 /run/home /run/user/$5`
		must(t, exec.Command("sh", "-c", script, "sh", node.Tools(), rootfs,
			node.Build(t, "./integration/fixture"), node.Program(t, "busybox"), strconv.Itoa(user)))
	})
}

func must(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := finish(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%q exited with %d:\n%s%s", cmd.Args, result.Code, result.Stdout, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

func asUser(cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/bin:/usr/sbin", "HOME=/run/home", fmt.Sprint("XDG_RUNTIME_DIR=/run/user/", user)}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	return cmd
}

// engine is a command line like Docker's.
type engine struct {
	command func(args ...string) *exec.Cmd
	// image holds the last arguments of `run` before the command.
	image []string
}

// container is one that an engine runs.
type container struct {
	id  string
	pid int
}

// run starts a container that holds n zombies, and removes it when the test ends.
func (e engine) run(t *testing.T, name string, n int, flags ...string) container {
	t.Helper()
	c := e.start(t, name, forget(n), flags...)
	awaitZombies(t, c.pid, n)
	return c
}

func (e engine) start(t *testing.T, name string, args []string, flags ...string) (c container) {
	t.Helper()
	flags = append([]string{"run", "--detach", "--network=none", "--stop-signal=KILL", "--name", name}, flags...)
	c.id = must(t, e.command(append(append(flags, e.image...), args...)...))
	t.Cleanup(func() { must(t, e.command("rm", "--force", c.id)) })
	var err error
	c.pid, err = strconv.Atoi(must(t, e.command("inspect", "--format={{.State.Pid}}", c.id)))
	node.Must(t, err)
	return c
}

// docker starts dockerd, and with it a containerd, in no usual place.
func docker(t *testing.T) engine {
	t.Helper()
	install(t)
	dir, err := os.MkdirTemp("/run", "d")
	node.Must(t, err)
	host := "--host=unix://" + dir + "/docker.sock"
	daemon := exec.Command("dockerd", host, "--data-root="+dir+"/data", "--exec-root="+dir+"/run", "--pidfile="+dir+"/pid",
		"--iptables=false", "--bridge=none", "--storage-driver=vfs", "--oom-score-adjust=0")
	daemon.Env = append(os.Environ(), "PATH="+node.Tools()+"/containerd/1.6:"+os.Getenv("PATH"))
	log := start(t, daemon)
	t.Cleanup(func() {
		node.Must(t, daemon.Process.Signal(syscall.SIGTERM)) // which ends its containerd too
		log.AwaitEOF(t)
	})
	log.Await(t, "API listen on")

	e := engine{image: []string{"test"}, command: func(args ...string) *exec.Cmd {
		return exec.Command("docker", append([]string{host}, args...)...)
	}}
	load := e.command("import", "-", "test")
	archive, err := exec.Command("tar", "-C", rootfs, "-c", ".").Output()
	node.Must(t, err)
	load.Stdin = bytes.NewReader(archive)
	must(t, load)
	return e
}

// podman returns root's Podman, or the user's. REAPSHIM_TEST_PODMAN names another than Debian's.
func podman(t *testing.T, rootless bool) engine {
	t.Helper()
	install(t)
	program := cmp.Or(os.Getenv("REAPSHIM_TEST_PODMAN"), "podman")
	root := rootfs
	if rootless {
		root = filepath.Join("/run/home", filepath.Base(rootfs))
		must(t, asUser(exec.Command("cp", "-rnT", rootfs, root)))
	}
	return engine{
		image: []string{"--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096", "--rootfs", root},
		command: func(args ...string) *exec.Cmd {
			flags := []string{"--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--runtime=runc", "--events-backend=none"}
			cmd := exec.Command(program, append(flags, args...)...)
			if rootless {
				asUser(cmd)
			}
			return cmd
		},
	}
}
