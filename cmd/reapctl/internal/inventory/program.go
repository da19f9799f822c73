package inventory

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/text"
)

const maxCommand = 256

// Program is what only `explain` shows of a parent. A command line may hold
// secrets, so it stays out of metrics and pod events.
type Program struct {
	Command string // clean
	// MaxProcesses is its `ulimit -u`; 0 if it has none, or is root's and so exempt.
	MaxProcesses uint64
	UID          int
}

// ProgramOf returns what can be read of a process in time.
func ProgramOf(ctx context.Context, pid int, timeout time.Duration) (p Program) {
	if status, err := procfs.ReadStatus(pid); err == nil && len(status.UIDs) > 0 && status.UIDs[0] != 0 {
		limits, _ := procfs.ReadFile(procfs.Path(pid, "limits"))
		p.UID, p.MaxProcesses = status.UIDs[0], maxProcesses(string(limits))
	}
	// The command line is in the process's memory, and reading that can hang.
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	command, _ := guard.Await(ctx, "cmdline", strconv.Itoa(pid), func() ([]byte, error) { return procfs.ReadFile(procfs.Path(pid, "cmdline")) })
	p.Command = text.Clean(strings.TrimSpace(strings.ReplaceAll(string(command), "\x00", " ")), maxCommand)
	return p
}

// maxProcesses returns the soft limit of the line
//
//	Max processes             500                  unlimited            processes
func maxProcesses(limits string) (n uint64) {
	_, rest, _ := strings.Cut(limits, "\nMax processes ")
	soft, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	n, _ = strconv.ParseUint(soft, 10, 64) // "unlimited" is 0
	return n
}
