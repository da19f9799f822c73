package node

import (
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// The private test node shows no kernel thread.
func TestKernelThreadsAreRefused(t *testing.T) {
	stat, err := procfs.ParseStat([]byte("2 (kthreadd) S 0 0 0 0 -1 2129984" + strings.Repeat(" 0", 43)))
	if err != nil {
		t.Fatal(err)
	}
	p := Process{ProcessIdentity: record.ProcessIdentity{PID: 2, Name: stat.Name}, stat: stat}
	if err := p.check(2); err == nil || !strings.Contains(err.Error(), "kernel thread") {
		t.Errorf("kthreadd: %v", err)
	}
}

func TestUnitOfAProcess(t *testing.T) {
	for cgroups, want := range map[string]string{
		"0::/system.slice/api.service\n":                                       "api.service",
		"0::/../../../system.slice/api.service/workers\n":                      "api.service",
		"8:pids:/system.slice\n1:name=systemd:/system.slice/a:b.service\n0::/": "a:b.service",
		"0::/user.slice/user-1.slice/user@1.service/app.slice/x.scope\n":       "user@1.service",
		"0::/openrc.api\n": "",
		"":                 "",
	} {
		if got := unitOf(cgroupPath(cgroups, "name=systemd", "", "pids")); got != want {
			t.Errorf("%q is in %q, want %q", cgroups, got, want)
		}
	}
}
