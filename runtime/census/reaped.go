package census

import "github.com/reapshim/reapshim/runtime/procfs"

// NoneReaped reports whether every parent of the last Scan is still there, and has not
// waited for a child since. A wait adds the child's page faults to the parent's total.
func (c *Census) NoneReaped() bool {
	for pid, p := range c.piles {
		stat, err := procfs.ReadStat(pid)
		if err != nil || stat.StartTime != p.StartTime || stat.ChildFaults != p.childFaults {
			return false
		}
	}
	return true
}
