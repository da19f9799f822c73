package census

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
)

func TestLoansNeverAddUp(t *testing.T) {
	t.Parallel()
	first, p, g := stage(t)
	lenders, random, limit := []*Census{first, open(t, p, g), open(t, p, g)}, rand.New(rand.NewPCG(5, 6)), 200
	g.Limit(t, limit)
	for range 2000 {
		if random.IntN(20) == 0 {
			limit = 100 * (1 + random.IntN(5))
			g.Limit(t, limit)
		}
		lender, pids := lenders[random.IntN(3)], random.IntN(2)*random.IntN(400)
		if err := lender.Lend(pids, 0); err != nil {
			t.Fatal(err)
		}
		if u := must(first.cgroup.usage())(t); u.Max != limit || u.Lent > limit/2 || u.Lent < min(pids, limit/2)-3 {
			t.Fatalf("under a limit of %d, after a loan of %d: %+v", limit, pids, u)
		}
	}
	for _, lender := range lenders {
		if err := lender.Lend(0, 0); err != nil {
			t.Fatal(err)
		}
	}
	if figure := must(readNumber(g.Dir() + "/pids.max"))(t); figure != limit || first.cgroup.note(loanNote) != "" {
		t.Errorf("in the end the limit of %d is %d, with the note %q", limit, figure, first.cgroup.note(loanNote))
	}
}

func TestADeadLendersLoanIsEndedAtWhicheverStepItDied(t *testing.T) {
	t.Parallel()
	c, _, g := stage(t)
	for _, figure := range []int{231, 263} {
		g.Limit(t, figure)
		if err := unix.Setxattr(g.Dir(), loanNote, fmt.Appendf(nil, loanFormat, 200, 263, 231, 2, Now()), 0); err != nil {
			t.Fatal(err)
		}
		if err := c.Lend(0, 0); err != nil || must(readNumber(g.Dir()+"/pids.max"))(t) != 200 {
			t.Errorf("from %d: %+v, %v", figure, must(c.cgroup.usage())(t), err)
		}
	}
}

func TestAContainerThatHoldsTheLockCannotKeepALoan(t *testing.T) {
	t.Parallel()
	c, _, g := stage(t)
	g.Limit(t, 200)
	lent := c.Lend(51, 0)
	dir := must(os.Open(g.Dir()))(t)
	defer dir.Close()
	locked := tryLock(dir)
	if more, end := c.Lend(99, 0), c.Lend(0, 0); lent != nil || !locked || more == nil || end != nil || must(c.cgroup.usage())(t).Lent != 0 {
		t.Errorf("lent: %v, locked: %t, lent more: %v, ended: %v", lent, locked, more, end)
	}
}

func TestWhenALimitCountsAsPassed(t *testing.T) {
	reading := func(used, limit, lent, peak, failed int) model.Limit {
		return model.Limit{Usage: model.Usage{Used: used, Max: limit, Lent: lent}, Dead: used - 5, Peak: peak, FailedForks: failed}
	}
	for name, test := range map[string]struct {
		readings []model.Limit
		excess   int
	}{
		"exactly full":                {[]model.Limit{reading(90, 100, 49, 90, 0), reading(100, 100, 49, 100, 0)}, 0},
		"one more":                    {[]model.Limit{reading(90, 100, 49, 90, 0), reading(101, 100, 49, 101, 0)}, 51},
		"a short peak":                {[]model.Limit{reading(60, 100, 49, 60, 0), reading(60, 100, 49, 105, 0)}, 50},
		"a failed fork":               {[]model.Limit{reading(40, 100, 0, 40, 0), reading(40, 100, 0, 100, 1)}, 50},
		"a fork that another refused": {[]model.Limit{reading(40, 100, 0, 40, 0), reading(40, 100, 0, 40, 1)}, 0},
		"the same, after a full past": {[]model.Limit{reading(31, 200, 0, 200, 0), reading(31, 200, 0, 200, 1)}, 0},
		"the same, without a peak":    {[]model.Limit{reading(100, 1000, 0, 0, 0), reading(100, 1000, 0, 0, 1)}, 0},
		"failures of long ago":        {[]model.Limit{reading(90, 100, 0, 100, 7), reading(90, 100, 49, 100, 7)}, 0},
		"a lowered limit":             {[]model.Limit{reading(90, 200, 0, 90, 0), reading(90, 80, 0, 90, 0), reading(90, 80, 39, 90, 0)}, 0},
		"nobody is remembered": {[]model.Limit{
			reading(90, 100, 49, 90, 0), reading(101, 100, 49, 101, 0), reading(52, 100, 49, 101, 0), reading(99, 100, 49, 101, 0),
		}, 0},
	} {
		var g gauge
		for _, l := range test.readings {
			g = g.next(l, Now(), true)
		}
		excess := 0
		if g.passed > 0 {
			excess = g.overrun("container").Excess
		}
		if excess != test.excess {
			t.Errorf("%s: %d zombies too many, want %d", name, excess, test.excess)
		}
	}
}
