package node

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// Scope says where to find the container's processes. If the container has
// stopped, the error satisfies procfs.Gone.
func (b Bundle) Scope() (census.Container, error) {
	first, err := procfs.Identify(b.PID)
	if err != nil {
		return census.Container{}, fmt.Errorf("find the container's first process: %w", err)
	}
	// The bundle of a stopped container names a pid that may be another's by now.
	cgroups, err := procfs.ReadFile(procfs.Path(b.PID, "cgroup"))
	if err != nil {
		return census.Container{}, fmt.Errorf("find the container's cgroup: %w", err)
	}
	// In a cgroup namespace, the name of our own container's cgroup is "/".
	if !bytes.Contains(cgroups, []byte(b.cgroupName())) && b.PID != os.Getpid() {
		return census.Container{}, fmt.Errorf("process %d is not the container's: %w", b.PID, unix.ESRCH)
	}
	return census.Container{PID: b.PID, StartTime: first.StartTime, ID: b.ID, CgroupsPath: b.CgroupsPath, Init: b.Init.Injected}, nil
}

// cgroupName returns the last part of /a/b/NAME or of systemd's slice:prefix:NAME.
// Without a path runc names the cgroup after the container.
func (b Bundle) cgroupName() string {
	path := strings.TrimRight(b.CgroupsPath, "/")
	return cmp.Or(path[strings.LastIndexAny(path, "/:")+1:], b.ID)
}

// Holds reports whether a process with this /proc/PID/cgroup is in the container.
func (b Bundle) Holds(cgroups string) bool {
	// A generated id is unique. Kata, which keeps no init.pid, uses it too.
	const generated = 64
	if len(b.ID) == generated && strings.Contains(cgroups, b.ID) {
		return true
	}
	name := b.cgroupName()
	if !strings.Contains(cgroups, name) {
		return false
	}
	first, _ := procfs.ReadFile(procfs.Path(b.PID, "cgroup"))
	cgroups = "\n" + strings.ReplaceAll(cgroups, "\n", "/\n")
	for line := range strings.Lines(string(first)) {
		if at := strings.LastIndex(line, name); at > strings.IndexByte(line, '/') {
			top := line[:at+strings.IndexAny(line[at:], "/\n")]
			if strings.Contains(cgroups, "\n"+top+"/") {
				return true
			}
		}
	}
	return false
}

// SandboxRuntime returns the name of the runtime that runs the container on a
// kernel of its own, or "" if its processes are the host's.
func (b Bundle) SandboxRuntime() string {
	return cmp.Or(SandboxRuntime(b.ShimBinary), SandboxRuntime(b.Runtime))
}

// SandboxRuntime returns the name of the sandboxed runtime that a shim or
// another program belongs to, or "".
func SandboxRuntime(program string) string {
	name := strings.TrimPrefix(filepath.Base(program), "containerd-shim-")
	for prefix, runtime := range map[string]string{
		"runsc": "gVisor", "gvisor": "gVisor", "kata-": "Kata", "aws-firecracker": "Firecracker", "krun": "libkrun", "urunc": "urunc",
	} {
		if strings.HasPrefix(name, prefix) {
			return runtime
		}
	}
	return ""
}
