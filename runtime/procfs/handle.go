package procfs

import (
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/model"
)

// Handle is an open /proc/PID. It stays bound to one process, even after another
// has been given the pid.
type Handle struct{ dir int }

// Open returns a handle on p, and p's stat. If p's pid has passed to another
// process, the error satisfies Gone.
func Open(p model.Process) (Handle, Stat, error) {
	dir, err := unix.Open(Path(p.PID, ""), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return Handle{}, Stat{}, &fs.PathError{Op: "open", Path: Path(p.PID, ""), Err: err}
	}
	h := Handle{dir}
	var stat Stat
	data, err := readFileAt(dir, "stat")
	if err == nil {
		stat, err = ParseStat(data)
	}
	if err == nil && stat.StartTime != p.StartTime {
		err = unix.ESRCH
	}
	if err != nil {
		h.Close()
		return Handle{}, Stat{}, fmt.Errorf("process %d: %w", p.PID, err)
	}
	return h, stat, nil
}

// Check returns nil while the process exists, dead or alive. Once it has been
// collected, the error satisfies Gone. It costs a tenth of a read of its stat.
func (h Handle) Check() error {
	var stat unix.Stat_t
	return unix.Fstatat(h.dir, "stat", &stat, 0)
}

// Close releases the handle.
func (h Handle) Close() { _ = unix.Close(h.dir) }
