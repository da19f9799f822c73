package node

import (
	"bytes"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// sighting is what one look at a process tells.
type sighting struct {
	pid, parent int
	name        string
	dead        bool
}

// scanProcesses looks at every process once, for both monitors and zombies.
func scanProcesses() ([]sighting, error) {
	if err := CheckSight(); err != nil {
		return nil, err
	}
	pids, err := allPIDs()
	processes := make([]sighting, len(pids))
	inParallel(len(pids), func(i int) { processes[i] = sight(pids[i]) })
	return processes, err
}

// sight reads the first lines of status, which unlike stat never waits. The kernel
// escapes line feeds in the name, so a process cannot forge a line.
func sight(pid int) sighting {
	s := sighting{pid: pid}
	fd, err := unix.Open(procfs.Path(pid, "status"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return s
	}
	defer unix.Close(fd)
	var head [512]byte
	n, _ := unix.Read(fd, head[:])
	for line := range bytes.SplitSeq(head[:max(n, 0)], []byte("\n")) {
		switch key, value, _ := bytes.Cut(line, []byte(":\t")); string(key) {
		case "Name":
			s.name = string(value)
		case "State":
			s.dead = bytes.HasPrefix(value, []byte("Z"))
		case "PPid":
			s.parent, _ = strconv.Atoi(string(value))
			return s
		}
	}
	return s
}

// holdersAmong returns the parents of the zombies.
func holdersAmong(processes []sighting) (parents []int) {
	for _, p := range processes {
		if p.dead && p.parent > 0 {
			parents = append(parents, p.parent)
		}
	}
	slices.Sort(parents)
	return slices.Compact(parents)
}
