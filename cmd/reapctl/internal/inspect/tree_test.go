package inspect

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/runtime/census"
)

func TestTreeGroupsZombiesUnderTheirParent(t *testing.T) {
	const shim = 90
	var out strings.Builder
	writeTree(&out, buildTree([]census.Process{
		{PID: 100, InnerPID: 1, PPID: shim, Name: "init"},
		{PID: 101, InnerPID: 2, PPID: 100, Name: "logger"},
		{PID: 102, InnerPID: 3, PPID: 100, Name: "server"},
		{PID: 103, PPID: 102, Name: "ssh", Zombie: true, Status: 9},
		{PID: 104, PPID: 102, Name: "wc", Zombie: true, Status: 1 << 8},
		{PID: 105, PPID: 102, Name: "wc", Zombie: true, Status: 1 << 8},
		{PID: 106, InnerPID: 7, PPID: shim, Name: "probe\n"},
	}))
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

func TestAnyTreeIsCompleteInJSONAndBoundedInText(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		reach := 1 << random.IntN(12) // from a chain to a bush
		processes, live, dead := []census.Process{{PID: 1}}, []int{1}, 0
		for pid := 2; pid < 3000; pid++ {
			parent := live[len(live)-1-random.IntN(min(reach, len(live)))]
			p := census.Process{PID: pid, PPID: parent, Name: strconv.Itoa(pid), Zombie: random.Uint64N(30) < seed}
			if processes = append(processes, p); p.Zombie {
				dead++
			} else {
				live = append(live, pid)
			}
		}

		gotLive, gotDead := 0, 0
		var count func([]*process, int)
		count = func(branches []*process, depth int) {
			for _, p := range branches {
				if depth > maxDepth {
					t.Fatalf("seed %d: a branch is %d deep", seed, depth)
				}
				gotLive++
				gotDead += p.OtherZombies
				for _, group := range p.Zombies {
					gotDead += group.Count
				}
				count(p.Children, depth+1)
			}
		}
		roots := buildTree(processes)
		if count(roots, 1); gotLive != len(live) || gotDead != dead {
			t.Errorf("seed %d: %d live and %d dead, want %d and %d", seed, gotLive, gotDead, len(live), dead)
		}
		var out strings.Builder
		if writeTree(&out, roots); strings.Count(out.String(), "\n") > maxTreeLines+1 {
			t.Errorf("seed %d: %d lines", seed, strings.Count(out.String(), "\n"))
		}
	}
}
