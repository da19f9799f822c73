package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// monitor is the parent of a container's first process: a shim of containerd, or conmon.
//
// Any process can take such a name. So a monitor is believed only if it is root's and
// could do as it likes anyway. A rootless one may only name what its user has started.
type monitor struct {
	pid    int
	conmon bool
	mounts string // its mount namespace
	view
}

func isShim(name string) bool { return strings.HasPrefix(name, "containerd-shim") || name == "conmon" }

// inspect returns false for a process that is no engine's monitor, and for one in a
// nested PID namespace, as under kind. Those containers count toward the outer one.
func inspect(pid int, name string) (m monitor, ok bool, _ error) {
	status, err := procfs.ReadStatus(pid)
	if err != nil || status.TGID != pid || len(status.NSpid) > 1 {
		return m, false, nil //nolint:nilerr // an error means that it has ended
	}
	privileged := slices.Equal(status.UIDs, []int{0, 0, 0, 0}) && status.EffectiveCaps&(1<<unix.CAP_SYS_ADMIN) != 0
	m = monitor{pid: pid, conmon: name == "conmon"}
	m.mounts, err = os.Readlink(procfs.Path(pid, "ns/mnt"))
	if privileged && errors.Is(err, fs.ErrPermission) {
		return m, false, fmt.Errorf("%w: %w: run reapctl as root, with SYS_PTRACE in a container", ErrBlind, err)
	}
	m.root = procfs.Path(pid, "root")
	if link(procfs.Path(pid, "ns/user")) != link("/proc/self/ns/user") {
		m.uid = userOf(pid)
		return m, m.uid != 0, nil
	}
	// These two outlast the monitor.
	switch m.mounts {
	case link("/proc/self/ns/mnt"):
		m.root = ""
	case link("/proc/1/ns/mnt"):
		m.root = nodeRoot
	}
	// A user can start a setuid program under any name, and with any arguments.
	genuine := !m.conmon || strings.Contains(filepath.Base(link(procfs.Path(pid, "exe"))), "conmon")
	return m, err == nil && privileged && genuine, nil
}

// userOf returns the user who has made the outermost of the user namespaces that a
// process is in, or 0.
func userOf(pid int) (uid int) {
	fd, err := unix.Open(procfs.Path(pid, "ns/user"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	for err == nil {
		child := fd
		owner, _ := unix.IoctlGetUint32(child, unix.NS_GET_OWNER_UID)
		// The kernel refuses to go above our own namespace.
		if fd, err = unix.IoctlRetInt(child, unix.NS_GET_PARENT); err == nil {
			uid = int(owner)
		}
		_ = unix.Close(child)
	}
	return uid
}

// tasksOf returns the directory of a shim's bundles, as the shim knows it, or "".
// containerd starts a shim in the bundle of its first container.
func tasksOf(shim int) string {
	tasks := filepath.Dir(filepath.Dir(link(procfs.Path(shim, "cwd"))))
	if filepath.Base(tasks) != tasksName {
		return ""
	}
	return tasks
}

// arguments is a command line.
type arguments []string

// arguments can hang for as long as the process wishes.
func (m monitor) arguments() arguments {
	cmdline, _ := procfs.ReadFile(procfs.Path(m.pid, "cmdline"))
	return strings.Split(string(cmdline[:min(len(cmdline), maxUserText)]), "\x00")
}

// after returns the argument that follows the first flag of that name, or "".
func (a arguments) after(flag string) string {
	if i := slices.Index(a, flag); i >= 0 && i+1 < len(a) {
		return a[i+1]
	}
	return ""
}

// isExec reports whether they are those of a conmon that runs one command in a container.
func (a arguments) isExec() bool { return slices.Contains(a, "-e") || slices.Contains(a, "--exec") }

// containerd is one that runs containers as root. The daemon itself may be down.
type containerd struct {
	monitor        // any of its shims
	tasks, address string
}

// monitors is what runs containers on the node.
type monitors struct {
	containerds []containerd
	// single have one container each: every conmon, and the shims of users.
	single []monitor
	// holders are the parents of all the zombies that the search came across.
	holders []int
}

// CheckMonitors returns ErrBlind if a Finder would.
func CheckMonitors() error {
	_, err := findMonitors()
	return err
}

func findMonitors() (found monitors, _ error) {
	processes, err := scanProcesses()
	if err != nil {
		return found, err
	}
	found.holders = holdersAmong(processes)
	known := map[[2]string]bool{} // a containerd's other shims have nothing to add
	for _, p := range processes {
		pid := p.pid
		if p.dead || !isShim(p.name) {
			continue
		}
		tasks := tasksOf(pid)
		if known[[2]string{link(procfs.Path(pid, "ns/mnt")), tasks}] {
			continue
		}
		m, ok, err := inspect(pid, p.name)
		switch {
		case err != nil:
			return found, err
		case !ok:
		case m.conmon || m.uid != 0:
			found.single = append(found.single, m)
		case tasks != "" && ownedBy(m.path(tasks), 0):
			// A shim that is just starting or ending has no arguments.
			if address := m.arguments().after("-address"); address != "" {
				known[[2]string{m.mounts, tasks}] = true
				found.add(containerd{m, tasks, address})
			}
		}
	}
	return found, nil
}

// add leaves out a containerd that is known from another mount namespace, as after its restart.
func (found *monitors) add(c containerd) {
	if !slices.ContainsFunc(found.containerds, func(other containerd) bool { return sameFile(c.path(c.tasks), other.path(other.tasks)) }) {
		found.containerds = append(found.containerds, c)
	}
}

// vanished reports whether the way to the monitor's files has gone with it.
func (m monitor) vanished() bool {
	return m.ownMounts() && link(procfs.Path(m.pid, "ns/mnt")) != m.mounts
}
