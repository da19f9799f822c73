package parity_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

var (
	remapped      = []specs.LinuxIDMapping{{ContainerID: 0, HostID: 100_000, Size: 65_536}}
	userNamespace = oci.WithUserNamespace(remapped, remapped)
	// Root in a user namespace cannot make these in an image that real root owns.
	mountPoints = files(node.File{Path: "/proc/"}, node.File{Path: "/sys/"}, node.File{Path: "/dev/"}, node.File{Path: "/run/"})
)

// reloadAndExit observes what needs the init to work: a start, a signal that
// passes through PID 1, and an exit code.
func reloadAndExit(spec node.Spec) func(*testing.T, side) node.Result {
	return func(t *testing.T, s side) node.Result {
		spec.Args, spec.Stdin = []string{"/bin/sh", "-c", "trap 'echo reloaded' HUP" + serve + "; exit 7"}, true
		c := s.ready(t, spec)
		settle(t, c)
		node.Must(t, syscall.Kill(c.PID(), syscall.SIGHUP))
		c.Stdout.Await(t, "reloaded")
		return finish(t, c)
	}
}

var reloadedAndExited = node.Result{Code: 7, Stdout: "ready\nreloaded\n"}

func TestConfinedContainer(t *testing.T) {
	t.Parallel()
	scratch := node.Image{Scratch: true, Files: []node.File{{Path: "/bin/sh", From: node.Program(t, "busybox")}}}
	for name, spec := range map[string]node.Spec{
		"read-only root":  {Opts: []oci.SpecOpts{oci.WithRootFSReadonly()}},
		"scratch image":   {Image: scratch},
		"user namespace":  {Image: mountPoints, Opts: []oci.SpecOpts{userNamespace}},
		"default seccomp": {Opts: []oci.SpecOpts{seccomp.WithDefaultProfile()}},
		"hidepid":         {Opts: []oci.SpecOpts{oci.WithoutMounts("/proc"), oci.WithMounts([]specs.Mount{{Type: "proc", Source: "proc", Destination: "/proc", Options: []string{"hidepid=2"}}})}},
		"read-only /dev": {Opts: []oci.SpecOpts{node.Edit(func(s *specs.Spec) {
			dev := &s.Mounts[slices.IndexFunc(s.Mounts, func(m specs.Mount) bool { return m.Destination == "/dev" })]
			dev.Options = append(dev.Options, "ro", "noexec")
		})}},
		"restricted pod": {Image: scratch, Opts: []oci.SpecOpts{
			oci.WithRootFSReadonly(), oci.WithUIDGID(65534, 65534), oci.WithCapabilities(nil), oci.WithNoNewPrivileges, seccomp.WithDefaultProfile(),
		}},
	} {
		t.Run(name, func(t *testing.T) { same(t, reloadedAndExited, reloadAndExit(spec)) })
	}
}

func TestPodThatMountsDev(t *testing.T) {
	alike(t, []string{"null", "exit 7"}, func(t *testing.T, s side) string {
		dev := t.TempDir()
		node.Must(t, unix.Mknod(filepath.Join(dev, "null"), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
		c := s.pod(t, node.PodSpec{}).Run(t, node.PodContainerSpec{
			Args: node.Sh("echo ready; until [ -e /dev/go ]; do sleep 0.1; done; exit 7"),
			Edit: func(config *cri.ContainerConfig) {
				config.Mounts = []*cri.Mount{{HostPath: dev, ContainerPath: "/dev"}}
			},
		})
		c.AwaitLog(t, "ready")
		s.checkDecision(t, c.Decision)
		node.WriteFile(t, filepath.Join(dev, "go"), "")
		code := c.Wait(t).GetExitCode()
		// A mount point of ours would be left behind on the node.
		entries, err := os.ReadDir(dev)
		node.Must(t, err)
		return fmt.Sprint(entries, " exit ", code)
	})
}

// refusing is containerd's default profile, but killing on some calls.
func refusing(calls ...string) oci.SpecOpts {
	return node.Edit(func(s *specs.Spec) {
		profile := seccomp.DefaultProfile(s)
		for i := range profile.Syscalls {
			profile.Syscalls[i].Names = slices.DeleteFunc(profile.Syscalls[i].Names, func(name string) bool { return slices.Contains(calls, name) })
		}
		profile.Syscalls = append(profile.Syscalls, specs.LinuxSyscall{Names: calls, Action: specs.ActKillProcess})
		s.Linux.Seccomp = profile
	})
}

func TestStrictSeccomp(t *testing.T) {
	t.Parallel()
	for name, calls := range map[string][]string{
		"no waiting":  {"wait4", "waitid"},
		"no signals":  {"kill", "tkill", "pidfd_send_signal", "rt_sigqueueinfo"},
		"no sessions": {"setsid", "setpgid"},
	} {
		t.Run(name, func(t *testing.T) {
			same(t, reloadedAndExited, func(t *testing.T, s side) node.Result {
				s.injected = false
				return reloadAndExit(node.Spec{Opts: []oci.SpecOpts{refusing(calls...)}})(t, s)
			})
		})
	}
	t.Run("no mkdir, which the init can do without", func(t *testing.T) {
		same(t, reloadedAndExited, reloadAndExit(node.Spec{Opts: []oci.SpecOpts{refusing("mkdir", "mkdirat")}}))
	})
}

// withBindCapability is what `setcap cap_net_bind_service=+ep` stores.
func withBindCapability() map[string]string {
	const revision2, effective = 0x02000000, 1
	value := make([]byte, 20)
	binary.LittleEndian.PutUint32(value, revision2|effective)
	binary.LittleEndian.PutUint32(value[4:], 1<<unix.CAP_NET_BIND_SERVICE)
	return map[string]string{"security.capability": string(value)}
}

// The shape of CoreDNS.
func TestFileCapabilities(t *testing.T) {
	t.Parallel()
	image := files(node.File{Path: "/capable/grep", From: node.Program(t, "busybox"), Xattrs: withBindCapability()})
	confined := []oci.SpecOpts{oci.WithUIDGID(2000, 2000), oci.WithCapabilities([]string{"CAP_NET_BIND_SERVICE"})}
	capable := append([]string{"/capable/grep"}, showCredentials[1:]...)
	for name, test := range map[string]struct {
		args       []string
		privileges oci.SpecOpts
		effective  string
	}{
		"kept under no_new_privs":     {capable, oci.WithNoNewPrivileges, "0000000000000400"},
		"kept without no_new_privs":   {capable, oci.WithNewPrivileges, "0000000000000400"},
		"not given to another file":   {showCredentials, oci.WithNoNewPrivileges, "0000000000000000"},
		"not regained behind a shell": {append(node.Sh(`exec "$0" "$@"`), capable...), oci.WithNoNewPrivileges, "0000000000000000"},
	} {
		t.Run(name, func(t *testing.T) {
			alike(t, []string{"CapEff:\t" + test.effective, "CapAmb:\t" + strings.Repeat("0", 16)},
				output(node.Spec{Args: test.args, Image: image, Opts: append(slices.Clone(confined), test.privileges)}))
		})
	}
}

func TestWorkloadRunsWhenTheInitCannotFork(t *testing.T) {
	same(t, node.Result{Code: 7, Stdout: "1\n"}, func(t *testing.T, s side) node.Result {
		c, err := node.Shared(t).Create(t, s.apply(node.Spec{Args: node.Sh("echo $$; exit 7")}))
		node.Must(t, err)
		// runc needs threads to set a container up, so the limit comes afterwards.
		c.LimitPids(t, 1)
		node.Must(t, c.Start(t))
		return c.Result(t)
	})
}

// Our init is a file in the bundle's work folder, under containerd's root.
func TestWorkloadRunsWhenTheInitCannotBePutIn(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]uintptr{"full": 0, "noexec": unix.MS_NOEXEC} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := node.Shared(t)
			disk := filepath.Join(d.Root, "io.containerd.runtime.v2.task", name)
			node.Must(t, os.MkdirAll(disk, 0o711))
			node.Must(t, unix.Mount("tmpfs", disk, "tmpfs", flags, "size=1m,mode=711"))
			t.Cleanup(func() { node.Must(t, unix.Unmount(disk, unix.MNT_DETACH)) })
			if name == "full" {
				node.WriteFile(t, filepath.Join(disk, "filler"), strings.Repeat("x", 1<<20))
			}
			both(t, func(t *testing.T, s side) {
				// A user namespace cannot lift noexec from a mount.
				c := d.Run(t, s.apply(node.Spec{Args: node.Sh("echo $$; exit 7"), Namespace: name, Image: mountPoints, Opts: []oci.SpecOpts{userNamespace}}))
				r := c.Result(t)
				if r.Code != 7 || r.Stderr != "" {
					t.Errorf("got %+v, want exit code 7", r)
				}
				// Whether or not another place was found, the record tells the truth.
				s.injected = r.Stdout != "1\n"
				s.checkDecision(t, c.Decision)
			})
		})
	}
}
