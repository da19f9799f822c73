package census

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
)

// Collectors share state through these extended attributes of the cgroup's
// directory, which disappear with the cgroup. Only a process with CAP_SYS_ADMIN on
// the host can read or write them.
const (
	loanNote  = "trusted.reapshim.loan"
	visitNote = "trusted.reapshim.visit"
)

// LoanTerm is how long a loan lasts without renewal. After that, any collector may
// end it.
const LoanTerm = 20 * time.Second

// loan records that we have raised pids.max above the operator's limit. It is
// written before pids.max, so any collector can restore the limit, no matter when
// the lender dies.
type loan struct {
	limit int // the operator's
	// raised and before are the last two values that the lender knew in pids.max.
	// Any other value there was written by someone else, and is the new limit.
	raised, before int
	lender         uint64
	until          time.Duration
}

const loanFormat = "%d %d %d %x %d"

// readLoan returns the loan that explains figure, the current value of pids.max.
// If there is none, it returns a loan with only limit set, to figure.
func (g cgroup) readLoan(figure int) loan {
	var l loan
	if figure > 0 {
		_, _ = fmt.Sscanf(g.note(loanNote), loanFormat, &l.limit, &l.raised, &l.before, &l.lender, &l.until) // none stays zero
	}
	if l.limit <= 0 || l.until == 0 || figure != l.raised && figure != l.before {
		return loan{limit: figure}
	}
	return l
}

func (g cgroup) note(name string) string {
	var value [128]byte
	n, _ := unix.Getxattr(g.dir, name, value[:])
	return string(value[:max(n, 0)])
}

// OperatorLimit takes any loan out of the figure in a cgroup's pids.max.
func OperatorLimit(dir string, figure uint64) uint64 {
	return uint64(cgroup{dir: dir}.readLoan(int(figure)).limit)
}

// Lend raises the container's and the pod's limit by so many pids above the
// operator's figure, for a LoanTerm. Loans never add up: of several lenders, the
// one that lends most holds the loan. Lending nothing ends a loan that is ours, or
// whose term is over.
func (c *Census) Lend(container, pod int) error {
	if c.lender == 0 {
		c.lender = rand.Uint64() | 1
	}
	err := errors.Join(c.cgroup.lend(c.lender, container), c.pod.lend(c.lender, pod))
	if err != nil && !vanished(err) {
		return fmt.Errorf("change the pids limit: %w", err)
	}
	return nil
}

func (g cgroup) lend(lender uint64, pids int) error {
	if g.dir == "" || pids == 0 && g.note(loanNote) == "" {
		return nil
	}
	dir, err := os.Open(g.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	locked := tryLock(dir)
	figure, err := readNumber(g.dir + "/pids.max")
	if err != nil {
		return err
	}
	now := Now()
	last := g.readLoan(figure)
	raised := raisedLimit(last.limit, pids)
	switch {
	case last.lender != lender && now < last.until && raised <= figure:
		return nil
	case raised > figure && !locked:
		// The container could hold this lock too. All that it achieves is to get no
		// loan.
		return errors.New("another process holds the cgroup's lock")
	case raised == last.limit:
		if err := g.setLimit(figure, raised); err != nil {
			return err
		}
		// Without the lock, the note may already be another lender's. Left behind, it
		// is overwritten by the next loan.
		if locked {
			_ = unix.Removexattr(g.dir, loanNote)
		}
		return nil
	}
	record := fmt.Appendf(nil, loanFormat, last.limit, raised, figure, lender, now+LoanTerm)
	if err := unix.Setxattr(g.dir, loanNote, record, 0); err != nil {
		return fmt.Errorf("record the limit on %s: %w", g.dir, err)
	}
	return g.setLimit(figure, raised)
}

// raisedLimit returns limit plus at most pids. It avoids multiples of 2 and 5,
// which operators tend to choose: if one wrote the same value to pids.max, we
// would mistake it for our loan and later undo it.
func raisedLimit(limit, pids int) int {
	const kernelMax = 1 << 22
	raised := min(limit+min(pids, limit/2), kernelMax)
	for raised > limit && (raised%2 == 0 || raised%5 == 0) {
		raised--
	}
	return max(raised, limit)
}

func tryLock(dir *os.File) bool {
	for range 10 {
		if unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			return true
		}
		time.Sleep(time.Millisecond)
	}
	return false
}

// setLimit changes pids.max from old to limit. It does nothing if someone else has
// changed the value meanwhile.
func (g cgroup) setLimit(old, limit int) error {
	if figure, err := readNumber(g.dir + "/pids.max"); err != nil || figure != old || old == limit {
		return err
	}
	return os.WriteFile(g.dir+"/pids.max", []byte(strconv.Itoa(limit)), 0)
}

// usage reads the pids controller. Without one, the error satisfies procfs.Gone.
func (g cgroup) usage() (model.Usage, error) {
	if g.dir == "" {
		return model.Usage{}, nil
	}
	figure, err := readNumber(g.dir + "/pids.max")
	if err != nil {
		return model.Usage{}, err
	}
	limit := g.readLoan(figure).limit
	used, err := readNumber(g.dir + "/pids.current")
	return model.Usage{Used: used, Max: limit, Lent: figure - limit}, err
}

// Visiting announces that we may collect zombies until the given time. No census
// then concludes from a zombie's disappearance that its parent reaped it.
func (c *Census) Visiting(until time.Duration) {
	c.visited = until
	if c.cgroup.dir != "" && c.container.Scope != OneProcess {
		// Without the note another collector errs on the side of leaving zombies alone.
		_ = unix.Setxattr(c.cgroup.dir, visitNote, strconv.AppendInt(nil, int64(until), 10), 0)
	}
}

func (c *Census) visitedSince(moment time.Duration) bool {
	noted, _ := strconv.ParseInt(c.cgroup.note(visitNote), 10, 64)
	return max(c.visited, time.Duration(noted)) >= moment
}
