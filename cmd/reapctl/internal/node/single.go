package node

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
)

var nameCharacters = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)

// isPlain reports whether the engines allow a name or an id. It then has neither "/"
// nor "@", and so cannot pass for a pod's or for another user's.
func isPlain(name string) bool {
	const maxName = 100
	return len(name) <= maxName && nameCharacters.MatchString(name)
}

// readSingle returns the one container of a conmon, or of a user's shim. It can hang.
func (m monitor) readSingle() (b Bundle, ok bool) {
	if m.conmon {
		b, ok = m.readConmon()
	} else if tasksOf(m.pid) != "" {
		b, ok = readBundle(m.view, link(procfs.Path(m.pid, "cwd")))
	}
	if !ok || b.Err != nil || !m.claim(&b) {
		return b, false
	}
	if m.uid == 0 {
		return b, true
	}

	// A user's container is in no pod, and has no socket that root would call.
	b.Identity = record.Identity{ID: b.ID, Namespace: b.Namespace, Engine: b.Engine, Name: b.Name, UID: m.uid}
	if !isPlain(b.Name) {
		b.Name = ""
	}
	b.Annotations = onlyOurs(b.Annotations)
	b.Dir = strconv.Itoa(m.uid) + ":" + filepath.Join(b.Namespace, b.ID)
	if len(fmt.Sprint(b.healthcheck)) > maxUserText {
		b.healthcheck = nil
	}
	small := len(fmt.Sprint(b.Annotations, b.Runtime, b.labelsErr)) <= maxUserText
	return b, small && isPlain(b.ID) && isPlain(b.Namespace)
}

// claim checks with the kernel that the bundle's process is the monitor's child, and
// finds its cgroup.
func (m monitor) claim(b *Bundle) bool {
	first, err := procfs.Identify(b.PID)
	if err != nil {
		return false
	}
	// Whoever uses the bundle compares the start time, in case these are of another process.
	status, err := procfs.ReadStatus(b.PID)
	cgroups, _ := procfs.ReadFile(procfs.Path(b.PID, "cgroup"))
	if err != nil || status.PPID != m.pid || status.TGID != b.PID {
		return false
	}
	b.startTime = first.StartTime
	if m.uid == 0 && b.CgroupsPath != "" && strings.Contains(string(cgroups), b.cgroupName()) {
		return true
	}

	// The spec of a user is not believed, and a container need not have a cgroup.
	current, mount := census.PidsCgroup(string(cgroups))
	own := upTo(current, b.ID)
	b.sharesCgroup = own == "" || !ownedBy(mount+own+"/pids.max", m.uid)
	b.CgroupsPath = own
	if b.sharesCgroup {
		b.CgroupsPath = current
	}
	// Only a PID namespace then keeps the processes of others out. What a pod's
	// program starts stays under the pod's rules.
	return len(status.NSpid) > 1 && !inPod(current)
}

// upTo cuts a cgroup after the first part that has id in its name.
func upTo(cgroup, id string) string {
	at := strings.Index(cgroup, id)
	if at < 0 {
		return ""
	}
	rest, _, _ := strings.Cut(cgroup[at:], "/")
	return cgroup[:at] + rest
}

// readConmon reads a container of Podman or CRI-O.
func (m monitor) readConmon() (Bundle, bool) {
	args := m.arguments()
	b := Bundle{Dir: args.after("-b"), view: m.view, Runtime: args.after("-r"), ShimBinary: "conmon"}
	b.ID = args.after("-c")
	if args.isExec() || b.ID == "" || !filepath.IsAbs(b.Dir) {
		return b, false
	}
	b.readSpec()
	b.PID, _ = strconv.Atoi(m.line(cmp.Or(args.after("-p"), b.Dir+"/pidfile")))
	if b.Annotations["io.container.manager"] == "cri-o" && m.uid == 0 {
		b.nameByCRIO(args.after("-n"))
	} else if b.PID != 0 {
		b.nameByPodman(args)
	}
	return b, true
}
