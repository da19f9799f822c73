package report

import (
	"strconv"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

func TestTree(t *testing.T) {
	var out strings.Builder
	writeTree(&out, []record.Process{
		{PID: 1, HostPID: 100, Name: "init", Children: []record.Process{
			{PID: 3, HostPID: 102, Name: "server", Zombies: []record.ZombieGroup{{Name: "wc", Status: 1, Count: 2}, {Name: "ssh", Signal: 9, Count: 1}}},
			{PID: 2, HostPID: 101, Name: "logger"},
		}},
		{PID: 7, HostPID: 106, Name: "probe\n"},
	})
	const want = `      PID HOST PID  PROCESS
        1      100  init
        3      102  ├─ server
                    │  ├─ 2 x wc <defunct> (exit 1)
                    │  └─ 1 x ssh <defunct> (SIGKILL)
        2      101  └─ logger
        7      106  probe\n
`
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestALargeTreeIsCutShort(t *testing.T) {
	var out strings.Builder
	var processes []record.Process
	for i := range 3000 {
		processes = append(processes, record.Process{Name: strconv.Itoa(i)})
	}
	writeTree(&out, processes)
	if lines := strings.Count(out.String(), "\n"); lines != maxTreeLines+1 {
		t.Errorf("%d lines", lines)
	}
}
