package install

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// confinedContainer is the label of an ordinary container, less its categories.
const confinedContainer = "system_u:system_r:container_t:s0"

// A policyQuery is host.SELinuxAllows.
type policyQuery func(source, target, class, permission string) (bool, error)

// checkSELinux asks an enforced policy what containerd's domain, which shims
// inherit, may do to a container. Doctor's own attempts say nothing about that:
// it runs in another domain.
func checkSELinux(root fs.FS, containerd int, allows policyQuery) []finding {
	if mode, _ := readText(root, "sys/fs/selinux/enforce"); mode != "1" {
		return nil
	}
	const advice = "On Debian's policy, run `semodule -i reapshim.cil`, from contrib/selinux. On RHEL's, turn the boolean deny_ptrace off."
	label, _ := readText(root, fmt.Sprintf("proc/%d/attr/current", containerd))
	label = strings.TrimSuffix(label, "\x00")
	if label == "" {
		return []finding{warning("selinux", "cannot read containerd's label, so its rights are unknown", "Run this on the node while containerd runs.")}
	}
	var lost []string
	for _, need := range []struct{ class, permission, loss string }{
		{"fifo_file", "read", "read a container's pipes, so the init's orphans are not counted, and signals that it leaves to the shim are lost"},
		{"process", "ptrace", "trace a container, so none of its zombies is collected"},
	} {
		switch allowed, err := allows(label, confinedContainer, need.class, need.permission); {
		case errors.Is(err, unix.EINVAL):
			return []finding{ok("selinux", "enforcing, with a policy that has no container_t")}
		case err != nil:
			return []finding{warning("selinux", "cannot ask the policy: "+err.Error(), "Run this as root, on the node.")}
		case !allowed:
			lost = append(lost, label+" may not "+need.loss)
		}
	}
	if len(lost) > 0 {
		return []finding{warning("selinux", "where containers run as container_t, "+strings.Join(lost, "; "), advice)}
	}
	return []finding{ok("selinux", "enforcing; containerd's shims may trace containers and read their pipes")}
}
