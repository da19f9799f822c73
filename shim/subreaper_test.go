package shim

import (
	"slices"
	"testing"

	runc "github.com/containerd/go-runc"
)

func TestLedgerReportsOnlyStrangers(t *testing.T) {
	var adopted []int
	l := newLedger(func(exit runc.Exit) { adopted = append(adopted, exit.Pid) })
	l.starting(func() int { return 10 })
	l.starting(func() int {
		l.exited(runc.Exit{Pid: 11}) // before we know it for ours
		l.exited(runc.Exit{Pid: 20})
		return 11
	})
	l.exited(runc.Exit{Pid: 10})
	l.exited(runc.Exit{Pid: 10}) // the pid was used again
	if !slices.Equal(adopted, []int{20, 10}) || len(l.own)+len(l.unsorted) > 0 {
		t.Errorf("adopted %v; still holds %v and %v", adopted, l.own, l.unsorted)
	}
}

func TestLedgerStaysBoundedDuringAHungStart(t *testing.T) {
	adopted := 0
	l := newLedger(func(runc.Exit) { adopted++ })
	l.starting(func() int {
		for pid := range 3 * maxUnsorted {
			if l.exited(runc.Exit{Pid: pid + 2}); len(l.unsorted) > maxUnsorted {
				t.Fatalf("holds %d exits", len(l.unsorted))
			}
		}
		return 0
	})
	if adopted != 3*maxUnsorted {
		t.Errorf("counted %d orphans", adopted)
	}
}
