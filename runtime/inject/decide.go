// Package inject decides whether our init becomes a container's PID 1, and puts
// it into the OCI spec.
//
// It decides twice. Decide sees the spec alone, before the runtime creates the
// container. Init.Inspect sees the container's file system, between create and
// start, and may still tell the init to stay out of the way.
package inject

import (
	"fmt"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// Reason is a stable code for a decision. docs/reference/init.md lists them.
type Reason = model.InitReason

// The reasons.
const (
	Injected      Reason = "injected"
	Restored      Reason = "restored"
	Disabled      Reason = "disabled"
	BadNodeConfig Reason = "bad-node-config"
	Never         Reason = "never"
	NotAsked      Reason = "not-asked"
	Sandbox       Reason = "sandbox"
	HostPID       Reason = "host-pid"
	SharedPID     Reason = "shared-pid"
	Seccomp       Reason = "seccomp"
	AppArmor      Reason = "apparmor"
	SELinux       Reason = "selinux"
	HasInit       Reason = "has-init"
	MayNeedPID1   Reason = "may-need-pid1"
	BadCommand    Reason = "bad-command"
	Unsure        Reason = "unsure"
	Unsupported   Reason = "unsupported"
	Failed        Reason = "failed"
	CannotFork    Reason = "cannot-fork"
)

// Decision says whether our init is PID 1, and why.
type Decision = model.InitDecision

// Leave returns the decision to leave a container as it is.
func Leave(reason Reason, detail string) Decision {
	const maxDetail = 512
	return Decision{Reason: reason, Detail: text.Clean(detail, maxDetail)}
}

// OnHost returns the decision for a container in the host's PID namespace.
func OnHost() Decision {
	return Leave(HostPID, "it shares the host's PID namespace, where the shim reaps its orphans")
}

// The profiles that containerd, Docker and nerdctl generate allow any file to
// run and any signal within the container.
var harmlessAppArmor = []string{"", "unconfined", "cri-containerd.apparmor.d", "docker-default", "nerdctl-default"}

var harmlessSELinux = []string{"container_t", "svirt_lxc_net_t", "spc_t"}

// Decide judges by the spec. init=always overrides what is only a precaution,
// never what is known to fail.
func Decide(b *Bundle, s settings.Settings) Decision {
	spec := b.Spec
	switch {
	case s.Disabled:
		return Leave(Disabled, "the node config turns reapshim off for this container")
	case IsSandbox(spec):
		return Leave(Sandbox, "the pod sandbox reaps by itself")
	case s.LeftAlone != "":
		return Leave(Never, s.LeftAlone)
	case s.Init == settings.InitNever:
		return Leave(Never, "init is set to never")
	case spec.Process == nil || len(spec.Process.Args) == 0 || spec.Linux == nil:
		return Leave(BadCommand, "the spec names no command")
	}

	pid, private := namespace(spec, specs.PIDNamespace)
	switch {
	case !private:
		return OnHost()
	case pid.Path != "":
		return Leave(SharedPID, "it joins another PID namespace, whose first process reaps its orphans")
	}
	if mounts, own := namespace(spec, specs.MountNamespace); !own || mounts.Path != "" {
		return Leave(Unsupported, "it has no mount namespace of its own")
	}
	if b.mountPoint() == "" {
		return Leave(Unsupported, "mounting the init would leave a file on the host")
	}
	if sched := spec.Process.Scheduler; sched != nil && slices.Contains(sched.Flags, specs.SchedFlagResetOnFork) {
		return Leave(Unsupported, "its scheduling policy would not survive the init's fork")
	}
	for _, call := range pid1.Syscalls() {
		if !surelyAllows(spec.Linux.Seccomp, call) {
			return Leave(Seccomp, fmt.Sprintf("its seccomp filter may refuse %s, which the init needs", call.Name))
		}
	}
	if s.Init != settings.InitAlways {
		if profile := spec.Process.ApparmorProfile; !slices.Contains(harmlessAppArmor, profile) {
			return Leave(AppArmor, fmt.Sprintf("the custom AppArmor profile %q may refuse the init", profile))
		}
		if label := spec.Process.SelinuxLabel; !harmlessLabel(label, spec.Linux.MountLabel) {
			return Leave(SELinux, fmt.Sprintf("the SELinux label %q may refuse the init", label))
		}
	}
	return Decision{Injected: true, Reason: Injected, Detail: "our init is PID 1 and reaps orphans"}
}

// IsSandbox reports whether spec is a pod's sandbox, the pause container.
func IsSandbox(spec *specs.Spec) bool {
	return spec.Annotations["io.kubernetes.cri.container-type"] == "sandbox"
}

func namespace(spec *specs.Spec, kind specs.LinuxNamespaceType) (specs.LinuxNamespace, bool) {
	for _, ns := range spec.Linux.Namespaces {
		if ns.Type == kind {
			return ns, true
		}
	}
	return specs.LinuxNamespace{}, false
}

// harmlessLabel takes labels such as system_u:system_r:container_t:s0:c1,c2. A
// confined process may run the init only if we can label it as the container's.
func harmlessLabel(process, mount string) bool {
	parts := strings.Split(process, ":")
	return process == "" || len(parts) >= 3 && slices.Contains(harmlessSELinux, parts[2]) && mount != ""
}
