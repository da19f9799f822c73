package node

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/text"
)

const maxCommand = 256

// programOf returns what can be read of a process in time.
func programOf(ctx context.Context, pid int, timeout time.Duration) (p record.Program) {
	if status, err := procfs.ReadStatus(pid); err == nil && len(status.UIDs) > 0 && status.UIDs[0] != 0 {
		p.UID = status.UIDs[0]
		p.MaxProcesses = uint64(procfs.MaxProcesses(pid))
	}
	// The command line is in the process's memory, and reading that can hang.
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	command, _ := guard.Await(ctx, "cmdline", strconv.Itoa(pid), func() ([]byte, error) { return procfs.ReadFile(procfs.Path(pid, "cmdline")) })
	p.Command = text.Clean(strings.TrimSpace(strings.ReplaceAll(string(command), "\x00", " ")), maxCommand)
	return p
}
