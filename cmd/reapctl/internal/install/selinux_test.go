package install

import (
	"strings"
	"syscall"
	"testing"
)

// `make test-vm-selinux` asks a real policy.
func TestSELinuxCheck(t *testing.T) {
	const enforce = "sys/fs/selinux/enforce"
	const label = "system_u:system_r:dockerd_t:s0"
	enforcing := machine(enforce, "1", "proc/7/attr/current", label+"\x00")
	denying := func(denied string, err error) policyQuery {
		return func(source, _, _, permission string) (bool, error) {
			return source == label && permission != denied, err
		}
	}
	for _, c := range []struct {
		got    []finding
		status status
		detail string
	}{
		{checkSELinux(enforcing, 7, denying("", nil)), statusOK, "may trace"},
		{checkSELinux(enforcing, 7, denying("ptrace", nil)), statusWarning, "container_t, " + label + " may not trace"},
		{checkSELinux(enforcing, 7, denying("read", nil)), statusWarning, "are lost"},
		{checkSELinux(enforcing, 7, denying("", syscall.EINVAL)), statusOK, "no container_t"},
		{checkSELinux(enforcing, 7, denying("", syscall.EACCES)), statusWarning, "permission denied"},
		{checkSELinux(enforcing, 0, denying("", nil)), statusWarning, "cannot read"},
	} {
		if len(c.got) != 1 || c.got[0].Status != c.status || !strings.Contains(c.got[0].Detail, c.detail) {
			t.Errorf("got %+v, want %s with %q", c.got, c.status, c.detail)
		}
	}
	if got := append(checkSELinux(machine(), 7, nil), checkSELinux(machine(enforce, "0"), 7, nil)...); got != nil {
		t.Errorf("nodes that enforce nothing got %+v", got)
	}
}
