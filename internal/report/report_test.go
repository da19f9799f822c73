package report

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/reapshim/reapshim/runtime/census"
)

func TestShape(t *testing.T) {
	// A process's session is its pid divided by 100; from 900 on it is gone.
	session := func(pid int) (int, error) {
		if pid >= 900 {
			return 0, syscall.ESRCH
		}
		return pid / 100, nil
	}
	for _, test := range []struct {
		innerPID int
		zombies  []int
		want     string
	}{
		{7, []int{201, 301}, Neglected},
		{1, []int{201, 301}, Orphans},
		{1, []int{101, 201, 301}, Orphans},
		{1, []int{101, 102, 301}, Either},
		{1, []int{901, 902}, Either},
	} {
		p := census.Parent{PID: 100, InnerPID: test.innerPID}
		for _, pid := range test.zombies {
			p.Zombies = append(p.Zombies, census.Zombie{PID: pid})
		}
		if got := shape(p, session); got != test.want {
			t.Errorf("pid %d holding %v: %s, want %s", test.innerPID, test.zombies, got, test.want)
		}
	}
}

func TestReportOfAHostileContainerIsSmall(t *testing.T) {
	var s census.Snapshot
	for range 200 {
		p := census.Parent{Name: strings.Repeat("\xff", 15), InnerPID: 2}
		for i := range 200 {
			p.Zombies = append(p.Zombies, census.Zombie{Name: "\xff\x1b" + strconv.Itoa(min(i, 150)), Status: 9})
		}
		s.Parents = append(s.Parents, p)
	}
	c := Census(s, nil)
	// Marshal refuses text that is not UTF-8.
	if data, err := proto.Marshal(c); err != nil || len(data) > 16<<10 {
		t.Errorf("%d bytes, error %v", len(data), err)
	}
	top := c.GetParents()[0].GetChildren()[0]
	if c.GetZombies() != 40_000 || top.GetName() != `\xff\x1b150` || top.GetCount() != 50 || top.GetKilled() != 50 {
		t.Errorf("%d zombies, the most frequent being %v", c.GetZombies(), top)
	}
}
