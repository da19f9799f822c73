package install

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/collect"
)

// The doctor's checks of the kernel read a file system, so that a test can
// show them nodes other than its own.

func readText(root fs.FS, name string) (string, bool) {
	data, err := fs.ReadFile(root, name)
	return strings.TrimSpace(string(data)), err == nil
}

func has(root fs.FS, name string) bool {
	_, err := fs.Stat(root, name)
	return err == nil
}

func checkKernel(root fs.FS) finding {
	if !has(root, "proc/thread-self/children") {
		return failed("kernel", "/proc does not list a process's children, so no zombie is counted or collected, and only the init works",
			"Boot a kernel with CONFIG_PROC_CHILDREN.")
	}
	return ok("kernel", "/proc lists a process's children")
}

func checkCgroups(root fs.FS, systemdDriver bool) finding {
	layout := "v1"
	pids := has(root, "sys/fs/cgroup/pids/cgroup.procs")
	if controllers, ok := readText(root, "sys/fs/cgroup/cgroup.controllers"); ok {
		layout = "v2"
		pids = slices.Contains(strings.Fields(controllers), "pids")
	}
	switch {
	case !pids:
		return warning("cgroups", "cgroup "+layout+" has no pids controller, so the collector cannot see a pids limit coming",
			"Boot a kernel with CONFIG_CGROUP_PIDS, and without cgroup_disable=pids.")
	case systemdDriver && !has(root, "run/systemd/system"):
		return failed("cgroups", "the runc handler has SystemdCgroup = true, but systemd is not running",
			"Set it to false, for the kubelet's cgroupDriver too.")
	case systemdDriver:
		return ok("cgroups", layout+" with the pids controller, systemd driver")
	}
	return ok("cgroups", layout+" with the pids controller, cgroupfs driver")
}

// initCures ends each warning about something that the collector needs.
const initCures = "; `init: always` cures orphans without it"

// checkForks takes the outcome of an attempt to record forks.
func checkForks(refusal error) finding {
	if refusal != nil {
		return warning("forks", refusal.Error()+": an orphan that /proc does not show to be one is collected late, or stays"+initCures,
			"Allow root perf_event_open, on a kernel with CONFIG_CGROUP_PERF and, under cgroup v1, with the perf_event controller mounted.")
	}
	return ok("forks", "the kernel records them, which shows the collector who is an orphan")
}

// checkFeatures takes the outcome of collect.Probe. If that failed, nothing is
// known of what ptrace can do.
func checkFeatures(pidfds bool, kernel collect.Kernel, probeErr error) finding {
	var lost []string
	if !pidfds {
		lost = append(lost, "without pidfds (Linux 5.4), children that a Go program has forgotten are collected late, or stay")
	}
	if probeErr == nil && !kernel.OwnMask {
		lost = append(lost, "ptrace hides the signal mask of a thread in ppoll or its like (Linux 5.1), so a parent that waits only there is skipped")
	}
	if probeErr == nil && !kernel.Rseq {
		lost = append(lost, "ptrace does not show restartable sequences (Linux 5.13), so a parent that only computes is skipped")
	}
	switch {
	case len(lost) > 0:
		return warning("features", strings.Join(lost, "; "), "All else works. For these, boot a newer kernel.")
	case errors.Is(probeErr, fs.ErrPermission):
		return ok("features", "the kernel has pidfds; those of ptrace cannot be tried")
	case probeErr != nil:
		return warning("features", "cannot try ptrace: "+probeErr.Error(), "Run doctor again.")
	}
	return ok("features", "the kernel has all that the collector uses")
}

var (
	boundingSet  = regexp.MustCompile(`(?m)^CapBnd:\s*([0-9a-f]+)$`)
	effectiveSet = regexp.MustCompile(`(?m)^CapEff:\s*([0-9a-f]+)$`)
)

const withoutPtrace = "zombies are reported and none is collected" + initCures

// checkNodePtrace looks at what binds the whole node. probeErr is from collect.Probe.
func checkNodePtrace(root fs.FS, probeErr error) finding {
	if scope, _ := readText(root, "proc/sys/kernel/yama/ptrace_scope"); scope == "3" {
		return warning("ptrace", "kernel.yama.ptrace_scope is 3: "+withoutPtrace, "Set it to 2 or less in /etc/sysctl.d and reboot; 2 still keeps ptrace to root.")
	}
	if errors.Is(probeErr, fs.ErrPermission) {
		return warning("ptrace", "this node refuses ptrace, even of doctor's own child: "+withoutPtrace, "Look at SELinux's deny_ptrace, at other security modules, and at seccomp filters.")
	}
	return ok("ptrace", "allowed for root")
}

// checkPtrace also looks at containerd, because shims inherit its limits, not ours.
func checkPtrace(root fs.FS, containerd int, probeErr error) finding {
	if f := checkNodePtrace(root, probeErr); f.Status != statusOK {
		return f
	}
	status, _ := readText(root, fmt.Sprintf("proc/%d/status", containerd))
	match := boundingSet.FindStringSubmatch(status)
	if match == nil {
		return warning("ptrace", "cannot see containerd's process, so its rights are unknown", "Run this on the node, or in a pod with hostPID, while containerd runs.")
	}
	if set, _ := strconv.ParseUint(match[1], 16, 64); set&(1<<unix.CAP_SYS_PTRACE) == 0 {
		return warning("ptrace", "containerd lacks CAP_SYS_PTRACE: "+withoutPtrace, "Add it to CapabilityBoundingSet in containerd's unit.")
	}
	if strings.Contains(status, "Seccomp:\t2") {
		// PTRACE_SECCOMP_GET_FILTER refuses a tracer that has a filter itself.
		return warning("ptrace", "containerd runs under a seccomp filter, so the collector cannot read a parent's own, and skips parents that have one. The filter may refuse the record of forks too"+initCures,
			"Remove SystemCallFilter and the like from containerd's unit.")
	}
	return ok("ptrace", "allowed for containerd's shims")
}
