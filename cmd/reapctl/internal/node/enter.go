package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
)

// nodeRoot is the node's file system, as any process in its PID namespace finds it.
const nodeRoot = "/proc/1/root"

// ErrBlind means that an empty answer would prove nothing.
var ErrBlind = errors.New("cannot see the host's processes")

// These are the names of a machine's PID 1, and of the daemons that run containers.
var (
	initNames   = []string{"systemd", "init"}
	daemonNames = []string{"containerd", "dockerd", "crio", "podman", "kubelet"}
)

// CheckSight returns ErrBlind if we run in a container that has a PID namespace of
// its own. A machine may be a container too, as under kind and LXC. It is then
// known by its init system or by its engine.
func CheckSight() error {
	const (
		firstNamespace = "pid:[4026531836]" // the kernel's PROC_PID_INIT_INO
		advice         = "a pod needs hostPID: true, and a container --pid=host"
	)
	self, err := procfs.ReadFile("/proc/self/status")
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBlind, err)
	}
	// With the node's /proc mounted, its pids would mean other processes to ptrace.
	if status, err := procfs.ParseStatus(self); err == nil && len(status.NSpid) > 1 {
		return fmt.Errorf("%w from this PID namespace: %s", ErrBlind, advice)
	}
	first := nameOf(1)
	if first == "" {
		return fmt.Errorf("%w, because /proc hides them: run reapctl as root", ErrBlind)
	}
	if link("/proc/self/ns/pid") == firstNamespace || slices.Contains(initNames, first) {
		return nil
	}
	pids, _ := allPIDs()
	for _, pid := range pids {
		if name := nameOf(pid); isShim(name) || slices.Contains(daemonNames, name) {
			return nil
		}
	}
	return fmt.Errorf("%w from this PID namespace: %s", ErrBlind, advice)
}

// Enter starts this program again among the node's files, if it runs in a container
// that has the node's processes only. The node's config, cgroups, sockets and locks
// then hold as they do on the node. Enter returns if there is no need for that.
//
// address is the value of --address, which may lead through a mount such as /host.
// An agent stays in any container that was prepared for it, because its rules and
// its credentials may be there.
func Enter(address string, agent bool) error {
	restoreName()
	if _, err := os.Stat(nodeRoot); err != nil || CheckSight() != nil {
		return nil //nolint:nilerr // whatever lists the containers reports this
	}
	_, err := os.Lstat(filepath.Dir(settings.DefaultPath))
	hasConfig := err == nil
	hasSockets := sameFile("/run", nodeRoot+"/run")
	prepared := hasConfig || hasSockets
	onNode := sharesWithNode("mnt") || sameFile("/etc", nodeRoot+"/etc")
	stay := onNode || hasConfig && hasSockets || agent && prepared
	if !stay {
		err := restart(withAddress(os.Args, addressOnNode(address)), "cgroup", "mnt")
		if !prepared {
			return fmt.Errorf("cannot reach the node's rules and cgroups from this container, which must be privileged: %w", err)
		}
	}
	// Outside the node's cgroup namespace, only a spec can tell where a cgroup is.
	if !sharesWithNode("cgroup") {
		_ = restart(os.Args, "cgroup")
	}
	return nil
}

func sharesWithNode(namespace string) bool {
	return link("/proc/self/ns/"+namespace) == link("/proc/1/ns/"+namespace)
}

// restart runs this program in some of the namespaces of PID 1. It returns only if it fails.
func restart(args []string, namespaces ...string) error {
	failed := make(chan error)
	go func() {
		// Never unlocked, so that no other goroutine runs on the moved thread.
		runtime.LockOSThread()
		// setns refuses a thread that shares its root directory with others.
		err := os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_FS))
		for _, namespace := range namespaces {
			if err == nil {
				err = join(namespace)
			}
		}
		if err == nil {
			err = os.NewSyscallError("exec", unix.Exec("/proc/self/exe", args, os.Environ()))
		}
		failed <- err
	}()
	return <-failed
}

func join(namespace string) error {
	file, err := os.Open("/proc/1/ns/" + namespace)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("setns", unix.Setns(int(file.Fd()), 0))
}

// restoreName undoes what restart does to our name in ps.
func restoreName() {
	if nameOf(os.Getpid()) == "exe" {
		_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0)
	}
}

// addressOnNode turns /host/run/x.sock into /run/x.sock. It returns "" if the node
// has the socket under no such path.
func addressOnNode(address string) string {
	address = strings.TrimPrefix(address, "unix://")
	for i, c := range address {
		if c == '/' && sameFile(address, inRoot(nodeRoot, address[i:])) {
			return address[i:]
		}
	}
	return ""
}

// withAddress adds the flag after all others, so that it wins.
func withAddress(args []string, address string) []string {
	if address == "" {
		return args
	}
	end := slices.Index(args, "--")
	if end < 0 {
		end = len(args)
	}
	return slices.Insert(slices.Clone(args), end, "--address="+address)
}
