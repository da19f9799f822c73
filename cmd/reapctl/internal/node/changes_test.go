package node

import (
	"os"
	"os/exec"
	"slices"
	"testing"
)

func TestPIDsBetween(t *testing.T) {
	before := lastPID()
	child := exec.Command("true")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = child.Wait() }()
	if pids := pidsBetween(before, lastPID()); !slices.Contains(pids, child.Process.Pid) {
		t.Errorf("the new process %d is not among %d", child.Process.Pid, pids)
	}

	self := os.Getpid()
	for _, c := range []struct {
		after, last int
		has         bool
	}{
		{self - 1, self, true},
		{self, self, false},
		{self - 1, self + 10_000, true},
		{self, self + 10_000, false},
		{self - 1, 0, true}, // the numbers have begun again
		{self + 1, self, true},
		{self, self - 1, false},
	} {
		if slices.Contains(pidsBetween(c.after, c.last), self) != c.has {
			t.Errorf("%+v, with our pid %d", c, self)
		}
	}
}
