package census

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// maxCgroups bounds the walk through sub-cgroups, which a container with a
// writable cgroup mount can make at will.
const maxCgroups = 4096

// What reading costs in CPU time, roughly; see BenchmarkTake.
const (
	fileCost   = 15 * time.Microsecond
	threadCost = time.Microsecond // one line in a cgroup's list of threads
)

// cgroup is a directory in one hierarchy. The zero value is no cgroup.
type cgroup struct {
	dir string
	v1  bool
}

// peak returns the most pids that were ever in use, or 0 before Linux 6.1.
func (g cgroup) peak() int {
	n, _ := readNumber(g.dir + "/pids.peak")
	return n
}

// subtree returns the directories of g and of the cgroups below it.
func (g cgroup) subtree() (dirs []string, truncated bool, err error) {
	if g.dir == "" {
		return nil, false, nil
	}
	dirs = []string{g.dir}
	for i := 0; i < len(dirs); i++ {
		below, err := subdirectories(dirs[i])
		if err != nil && i == 0 {
			return nil, false, err
		}
		// Further down, a cgroup may vanish or lie deeper than a path can reach.
		truncated = truncated || err != nil && !vanished(err)
		if room := maxCgroups - len(dirs); len(below) > room {
			return append(dirs, below[:room]...), true, nil
		}
		dirs = append(dirs, below...)
	}
	return dirs, truncated, nil
}

func subdirectories(dir string) ([]string, error) {
	// The link count spares us the listing in the usual case of no sub-cgroup.
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	if stat.Nlink == 2 {
		return nil, nil
	}
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := file.ReadDir(2 * maxCgroups)
	var below []string
	for _, entry := range entries {
		if entry.IsDir() {
			below = append(below, dir+"/"+entry.Name())
		}
	}
	return below, err
}

// liveThreads counts the threads in dirs. No cgroup lists a zombie, but
// pids.current counts it: the difference finds zombies without a walk.
func (g cgroup) liveThreads(dirs []string) (int, error) {
	name := "/cgroup.threads"
	if g.v1 {
		name = "/tasks"
	}
	threads := 0
	for _, dir := range dirs {
		err := scan(dir+name, func(chunk []byte) { threads += bytes.Count(chunk, []byte{'\n'}) })
		if err != nil && !vanished(err) {
			return 0, err
		}
	}
	return threads, nil
}

// processes returns the live processes in dirs.
func processes(dirs []string) (map[int]bool, error) {
	members := map[int]bool{}
	for _, dir := range dirs {
		data, err := procfs.ReadFile(dir + "/cgroup.procs")
		// A threaded cgroup refuses; the domain above it lists its processes.
		if vanished(err) || errors.Is(err, unix.EOPNOTSUPP) {
			continue
		} else if err != nil {
			return nil, err
		}
		pids, err := procfs.ParseInts(data)
		if err != nil {
			return nil, fmt.Errorf("%s/cgroup.procs: %w", dir, err)
		}
		for _, pid := range pids {
			members[pid] = true
		}
	}
	delete(members, 0) // processes outside the reader's PID namespace
	return members, nil
}

// failedForks sums the refused forks in dirs. Cgroup v1, and v2 before Linux
// 6.11, count one where the process forked. Later kernels count it where the
// limit is and in every cgroup above, but also keep a local count.
func failedForks(dirs []string) int {
	total := 0
	for _, dir := range dirs {
		n, err := readNumber(dir + "/pids.events.local")
		if err != nil {
			n, _ = readNumber(dir + "/pids.events") // absent where the controller is not enabled
		}
		total += n
	}
	return total
}

// vanished reports whether err comes from a cgroup that has been removed.
func vanished(err error) bool { return procfs.Gone(err) || errors.Is(err, unix.ENODEV) }

// readNumber reads "42", "max 42" or "max", which stands for no limit and is 0.
func readNumber(path string) (number int, err error) {
	var malformed error
	err = scan(path, func(content []byte) {
		line, _, _ := bytes.Cut(content, []byte{'\n'})
		if digits := bytes.TrimSpace(bytes.TrimPrefix(line, []byte("max"))); len(digits) > 0 {
			number, malformed = strconv.Atoi(string(digits))
		}
	})
	if malformed != nil {
		return 0, fmt.Errorf("%s: %w", path, malformed)
	}
	return number, err
}

// scan passes a file to fn in pieces. Every poll of every container comes
// through here, so it leaves no garbage but the path.
func scan(path string, fn func(chunk []byte)) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	buffer := buffers.Get().(*[4096]byte)
	defer buffers.Put(buffer)
	for {
		n, err := unix.Read(fd, buffer[:])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return &fs.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return nil
		default:
			fn(buffer[:n])
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([4096]byte) }}
