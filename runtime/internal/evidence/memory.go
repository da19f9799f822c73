package evidence

import (
	"context"
	"errors"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const memoryPatience = time.Second

var errHangs = errors.New("the read hangs")

// readInTime is for the files of /proc that need a process's memory, such as
// cmdline and maps. A workload can make those reads hang, and the watcher must go
// on. Once a few hang for one cgroup, no more are tried.
func readInTime(file, cgroup string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), memoryPatience)
	defer cancel()
	data, err := guard.Await(ctx, "evidence-read", cgroup, func() ([]byte, error) { return procfs.ReadFile(file) })
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, guard.ErrHung) {
		return nil, errHangs
	}
	return data, err
}

// startedAs returns a process's first argument, without a path.
func startedAs(p model.Parent) string {
	arguments, _ := readInTime(procfs.Path(p.PID, "cmdline"), p.Cgroup)
	return path.Base(nameAt(arguments, 0, unix.PathMax))
}
