package node

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/census"
)

func TestTreeGroupsZombiesUnderTheirParent(t *testing.T) {
	const shim = 90
	got := buildTree([]census.Process{
		{PID: 100, InnerPID: 1, PPID: shim, Name: "init"},
		{PID: 101, InnerPID: 2, PPID: 100, Name: "logger"},
		{PID: 102, InnerPID: 3, PPID: 100, Name: "server"},
		{PID: 103, PPID: 102, Name: "ssh", Zombie: true, Status: 9},
		{PID: 104, PPID: 102, Name: "wc", Zombie: true, Status: 1 << 8},
		{PID: 105, PPID: 102, Name: "wc", Zombie: true, Status: 1 << 8},
		{PID: 106, InnerPID: 7, PPID: shim, Name: "probe\n"},
	})
	want := []record.Process{
		{PID: 1, HostPID: 100, Name: "init", State: "\x00", Below: 3, Children: []record.Process{
			{PID: 3, HostPID: 102, Name: "server", State: "\x00", Below: 3, Zombies: []record.ZombieGroup{
				{Name: "wc", Status: 1, Count: 2}, {Name: "ssh", Status: 137, Signal: 9, Count: 1},
			}},
			{PID: 2, HostPID: 101, Name: "logger", State: "\x00"},
		}},
		{PID: 7, HostPID: 106, Name: `probe\n`, State: "\x00"},
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %+v", got)
	}
}

func TestAnyTreeIsCompleteAndOfBoundedDepth(t *testing.T) {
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
		var count func([]record.Process, int)
		count = func(branches []record.Process, depth int) {
			for _, p := range branches {
				if depth > record.MaxTreeDepth {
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
	}
}
