package main

// A suite is one test package, run in a guest of its own.
type suite struct {
	name, pkg string
	tags      string
	// node suites get containerd, the shim, the fixture and any other programs
	// ready-built, since the guest has no Go.
	node     bool
	programs []string
	// tools are folders of fetched programs that the guest needs. A suite that
	// has some runs only by name, from the make target that fetches them.
	tools []string
	args  []string
	sve   bool // see qemu.Job
	// selinux suites run in the guest that boots systemd and is enforcing. They
	// too run only by name.
	selinux bool
	// sampled says what -short leaves out; without it the suite runs in full.
	sampled string
	leftOut []omission
	// prelude is a shell command that prepares the guest.
	prelude string
}

// An omission is a test that the guest does not run. docs/dev/conformance.md lists
// the same ones.
type omission struct {
	arch    string // both if empty
	pattern string // as for go test -skip; empty for the whole suite
	reason  string
}

var suites = []suite{
	{name: "pid1", pkg: "./runtime/pid1"},
	{name: "census", pkg: "./runtime/census"},
	{name: "watch", pkg: "./runtime/watch"},
	{name: "collect", pkg: "./runtime/collect", sve: true},
	{name: "orphans", pkg: "./integration/orphans", node: true},
	{name: "parity", pkg: "./integration/parity", node: true, programs: []string{"./cmd/reapctl"},
		sampled: "most of the 256 exit codes and of the ways to reach each real init: each costs seconds here, and depends on neither cgroups nor architecture"},
	{name: "yama", pkg: "./integration/kernels", node: true, programs: []string{"./cmd/reapctl"},
		prelude: "echo 3 >/proc/sys/kernel/yama/ptrace_scope",
		leftOut: []omission{{pattern: "^Test(PerfAndBPFRefused|Linux418)$", reason: "they need ptrace"}}},
	{name: "collector", pkg: "./integration/collector", node: true, programs: []string{"./cmd/reapctl"}, leftOut: []omission{
		{pattern: "^TestLateWaitersGetEveryStatus$/^(ForkExec_in_Go|Go_before_1.23)$", reason: "the guest has no Go to build these two"},
		{pattern: "^TestCorrectPrograms/^(Go_batch|bare_pid|own_child,_own_session)$", reason: "the guest has no Go or Ruby for these three"},
		{pattern: "^Test(RandomPrograms|Ulimit)", reason: "the guest has no Go or PHP"},
	}},
	{name: "vm", pkg: "./integration/vm", tags: "vm", node: true, programs: []string{"./cmd/reapctl"}, leftOut: []omission{
		{arch: "arm64", reason: "only the amd64 guest has criu and AppArmor's parser"},
	}},
	{name: "selinux", pkg: "./integration/vm/selinux", tags: "vm", node: true, selinux: true, programs: []string{"./cmd/reapctl"}},
	// The upstream tests that skip themselves on a machine without AppArmor or criu.
	{name: "conformance", pkg: "./integration/conformance", tags: "conformance", node: true,
		tools:   []string{"conformance/containerd", "conformance/cri-tools", "conformance/busybox"},
		args:    []string{"-criu", "-focus=AppArmor|Checkpoint"},
		leftOut: []omission{{pattern: "^TestCritest$", reason: "TestCritestOwnPID runs the same tests"}}},
}
