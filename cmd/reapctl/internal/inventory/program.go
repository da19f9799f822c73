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
		p.UID, p.MaxProcesses = status.UIDs[0], uint64(procfs.MaxProcesses(pid))
	}
	// The command line is in the process's memory, and reading that can hang.
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	command, _ := guard.Await(ctx, "cmdline", strconv.Itoa(pid), func() ([]byte, error) { return procfs.ReadFile(procfs.Path(pid, "cmdline")) })
	p.Command = text.Clean(strings.TrimSpace(strings.ReplaceAll(string(command), "\x00", " ")), maxCommand)
	return p
}
