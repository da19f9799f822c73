package inject

import (
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
	"github.com/reapshim/reapshim/runtime/settings"
)

func plainSpec() *specs.Spec {
	return &specs.Spec{
		Process: &specs.Process{Args: []string{"app"}},
		Mounts:  []specs.Mount{{Destination: "/dev", Type: "tmpfs"}},
		Linux:   &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}}},
	}
}

func TestDecide(t *testing.T) {
	label := func(process, mount string) func(*specs.Spec) {
		return func(s *specs.Spec) { s.Process.SelinuxLabel, s.Linux.MountLabel = process, mount }
	}
	for name, c := range map[string]struct {
		change       func(*specs.Spec)
		auto, always Reason
	}{
		"plain": {func(*specs.Spec) {}, Injected, Injected},
		"sandbox": {func(s *specs.Spec) {
			s.Annotations = map[string]string{"io.kubernetes.cri.container-type": "sandbox"}
		}, Sandbox, Sandbox},
		"reset on fork": {func(s *specs.Spec) {
			s.Process.Scheduler = &specs.Scheduler{Flags: []specs.LinuxSchedulerFlag{specs.SchedFlagResetOnFork}}
		}, Unsupported, Unsupported},
		"no process":       {func(s *specs.Spec) { s.Process = nil }, BadCommand, BadCommand},
		"host pids":        {func(s *specs.Spec) { s.Linux.Namespaces = s.Linux.Namespaces[1:] }, HostPID, HostPID},
		"shared pids":      {func(s *specs.Spec) { s.Linux.Namespaces[0].Path = "/proc/9/ns/pid" }, SharedPID, SharedPID},
		"host mounts":      {func(s *specs.Spec) { s.Linux.Namespaces = s.Linux.Namespaces[:1] }, Unsupported, Unsupported},
		"host root, /dev":  {func(s *specs.Spec) { s.Mounts[0].Type = "bind" }, Unsupported, Unsupported},
		"strict seccomp":   {func(s *specs.Spec) { s.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActKill} }, Seccomp, Seccomp},
		"default AppArmor": {func(s *specs.Spec) { s.Process.ApparmorProfile = "cri-containerd.apparmor.d" }, Injected, Injected},
		"custom AppArmor":  {func(s *specs.Spec) { s.Process.ApparmorProfile = "mine" }, AppArmor, Injected},
		"container_t":      {label("system_u:system_r:container_t:s0:c1,c2", "system_u:object_r:container_file_t:s0:c1,c2"), Injected, Injected},
		"no mount label":   {label("system_u:system_r:container_t:s0", ""), SELinux, Injected},
		"custom SELinux":   {label("system_u:system_r:mine_t:s0", "x"), SELinux, Injected},
	} {
		b := &Bundle{Spec: plainSpec()}
		c.change(b.Spec)
		for mode, want := range map[settings.InitMode]Reason{settings.InitAuto: c.auto, settings.InitAlways: c.always} {
			if got := Decide(b, settings.Settings{Init: mode}); got.Reason != want || got.Injected != (want == Injected) || got.Detail == "" {
				t.Errorf("%s, init=%s: %+v, want %s", name, mode, got, want)
			}
		}
		if got := Decide(b, settings.Settings{Init: settings.InitNever}); got.Injected {
			t.Errorf("%s, init=never: %+v", name, got)
		}
	}
}

func TestSeccomp(t *testing.T) {
	rule := func(action specs.LinuxSeccompAction, args ...specs.LinuxSeccompArg) []specs.LinuxSyscall {
		return []specs.LinuxSyscall{{Names: []string{"read", "clone"}, Action: action, Args: args}}
	}
	noNamespaces := specs.LinuxSeccompArg{Index: 0, Op: specs.OpMaskedEqual, Value: 0x7e020000}
	equal := func(index uint, value uint64) specs.LinuxSeccompArg {
		return specs.LinuxSeccompArg{Index: index, Op: specs.OpEqualTo, Value: value}
	}
	for name, c := range map[string]struct {
		otherwise specs.LinuxSeccompAction
		rules     []specs.LinuxSyscall
		want      bool
	}{
		"empty":                     {"", nil, true},
		"audit only":                {specs.ActLog, nil, true},
		"not listed":                {specs.ActErrno, nil, false},
		"listed":                    {specs.ActErrno, rule(specs.ActAllow), true},
		"containerd's rule":         {specs.ActErrno, rule(specs.ActAllow, noNamespaces), true},
		"threads only":              {specs.ActErrno, rule(specs.ActAllow, equal(0, 0x3d0f00)), false},
		"allowed if unknown":        {specs.ActErrno, rule(specs.ActAllow, equal(1, 0)), false},
		"refused":                   {specs.ActAllow, rule(specs.ActKillProcess), false},
		"left to an agent":          {specs.ActAllow, rule(specs.ActNotify), false},
		"refused for others":        {specs.ActAllow, rule(specs.ActErrno, equal(0, 1)), true},
		"refused if unknown":        {specs.ActAllow, rule(specs.ActErrno, equal(1, 0)), false},
		"refused for either of two": {specs.ActAllow, rule(specs.ActErrno, equal(0, 1), equal(0, 17)), false},
		"both allowed and refused":  {specs.ActErrno, append(rule(specs.ActAllow), rule(specs.ActTrap)...), false},
	} {
		filter := &specs.LinuxSeccomp{DefaultAction: c.otherwise, Syscalls: c.rules}
		if got := surelyAllows(filter, pid1.Syscall{Name: "clone", Args: []uint64{17}}); got != c.want {
			t.Errorf("%s: allowed = %v", name, got)
		}
	}
}

func TestLendsOnlyWhatAnExecWouldLose(t *testing.T) {
	both := []string{"CAP_KILL", "CAP_NET_BIND_SERVICE"}
	process := &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: both, Permitted: both, Effective: both[:1]}}
	var plan wire.Plan
	if lent := lend(process, &plan); lent != nil || plan.Lent {
		t.Errorf("lent %+v to root", lent)
	}
	process.User.UID = 1000
	lent := lend(process, &plan)
	if want := (wire.Plan{Lent: true, Permitted: 1<<5 | 1<<10, Effective: 1 << 5}); plan != want {
		t.Errorf("plan = %+v, want %+v", plan, want)
	}
	if bits(lent.Ambient) != plan.Permitted || bits(lent.Inheritable) != plan.Permitted || process.Capabilities.Ambient != nil {
		t.Errorf("lent %+v of %+v", lent, process.Capabilities)
	}
	process.Capabilities, plan = lent, wire.Plan{}
	if again := lend(process, &plan); again != nil {
		t.Errorf("lent %+v although all is ambient", again)
	}
}
