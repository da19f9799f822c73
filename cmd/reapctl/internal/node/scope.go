package node

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// Scope says where to find the container's processes. If the container has
// stopped, the error satisfies procfs.Gone.
func (b Bundle) Scope() (census.Container, error) {
	if b.startTime != 0 {
		return b.scope(b.startTime), nil
	}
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
	return b.scope(first.StartTime), nil
}

func (b Bundle) scope(startTime uint64) census.Container {
	c := census.Container{PID: b.PID, StartTime: startTime, ID: b.ID, CgroupsPath: b.CgroupsPath, Init: b.Init.Injected}
	if b.sharesCgroup {
		c.CgroupsPath = census.SharedCgroup
	}
	return c
}

// cgroupName returns the last part of /a/b/NAME or of systemd's slice:prefix:NAME.
// Without a path runc names the cgroup after the container.
func (b Bundle) cgroupName() string {
	path := strings.TrimRight(b.CgroupsPath, "/")
	return cmp.Or(path[strings.LastIndexAny(path, "/:")+1:], b.ID)
}

// counts reports whether the container's census has the zombies of a process.
// cgroups is its /proc/PID/cgroup, which rules most containers out cheaply.
func (b Bundle) counts(pid int, cgroups string) bool {
	return b.PID != 0 && (b.sharesCgroup || strings.Contains(cgroups, b.cgroupName())) && census.Holds(b.scope(0), pid)
}

// containerOf returns the container whose rules hold for a process, or nil.
func containerOf(bundles []Bundle, pid int, cgroups string) *Bundle {
	i := slices.IndexFunc(bundles, func(b Bundle) bool { return b.counts(pid, cgroups) })
	if i < 0 {
		// A generated id is unique. Kata, which keeps no init.pid, uses it too.
		const generated = 64
		i = slices.IndexFunc(bundles, func(b Bundle) bool { return b.UID == 0 && len(b.ID) == generated && strings.Contains(cgroups, b.ID) })
	}
	if i < 0 {
		return nil
	}
	return &bundles[i]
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
