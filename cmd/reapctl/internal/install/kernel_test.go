package install

import (
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/reapshim/reapshim/runtime/collect"
)

// machine takes pairs of a file's name and its text.
func machine(files ...string) fstest.MapFS {
	root := fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		root[files[i]] = &fstest.MapFile{Data: []byte(files[i+1] + "\n")}
	}
	return root
}

func TestKernelChecks(t *testing.T) {
	const (
		controllers = "sys/fs/cgroup/cgroup.controllers"
		scope       = "proc/sys/kernel/yama/ptrace_scope"
		process     = "proc/7/status"
		allRights   = "CapBnd:\t000001ffffffffff\n"
	)
	for _, c := range []struct {
		got    finding
		status status
		detail string
	}{
		{checkKernel(machine("proc/thread-self/children", "")), statusOK, "lists"},
		{checkKernel(machine("proc/thread-self/stat", "")), statusFailed, "does not list"},
		{checkCgroups(machine("sys/fs/cgroup/pids/cgroup.procs", ""), false), statusOK, "v1"},
		{checkCgroups(machine(controllers, "cpu pids", "run/systemd/system/x", ""), true), statusOK, "systemd driver"},
		{checkCgroups(machine(controllers, "cpu memory"), false), statusWarning, "v2 has no pids"},
		{checkCgroups(machine(controllers, "pids"), true), statusFailed, "systemd is not running"},
		{checkPtrace(machine(scope, "2", process, allRights+"Seccomp:\t0"), 7, nil), statusOK, "allowed"},
		{checkPtrace(machine(scope, "3", process, allRights), 7, nil), statusWarning, "ptrace_scope is 3"},
		{checkPtrace(machine(process, "CapBnd:\t00000000a80425fb"), 7, nil), statusWarning, "CAP_SYS_PTRACE"},
		{checkPtrace(machine(process, allRights+"Seccomp:\t2"), 7, nil), statusWarning, "seccomp"},
		{checkPtrace(machine(scope, "3"), 7, nil), statusWarning, "none is collected; `init: always`"},
		{checkPtrace(machine(process, allRights), 7, syscall.EPERM), statusWarning, "refuses ptrace"},
		{checkPtrace(machine(process, allRights), 7, syscall.EAGAIN), statusOK, "allowed"},
		{checkFeatures(true, collect.Kernel{OwnMask: true, Rseq: true}, nil), statusOK, "has all"},
		{checkFeatures(false, collect.Kernel{OwnMask: true, Rseq: true}, nil), statusWarning, "pidfds"},
		{checkFeatures(true, collect.Kernel{Rseq: true}, nil), statusWarning, "ppoll"},
		{checkFeatures(true, collect.Kernel{OwnMask: true}, nil), statusWarning, "computes"},
		{checkFeatures(true, collect.Kernel{}, syscall.EPERM), statusOK, "cannot be tried"},
		{checkFeatures(true, collect.Kernel{}, syscall.EAGAIN), statusWarning, "cannot try"},
		{checkForks(nil), statusOK, "records"},
		{checkForks(syscall.EACCES), statusWarning, "permission denied: an orphan"},
		{checkForks(syscall.ENOSYS), statusWarning, "`init: always`"},
		{checkPtrace(machine(), 0, nil), statusWarning, "cannot see"},
	} {
		if c.got.Status != c.status || !strings.Contains(c.got.Detail, c.detail) || (c.got.Advice == "") != (c.status == statusOK) {
			t.Errorf("got %+v, want %s with %q", c.got, c.status, c.detail)
		}
	}
}
