package inject

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
)

// inspectLimit is how long a container's file system may hold up its creation.
const inspectLimit = 3 * time.Second

// Verdict is the outcome of Inspect.
type Verdict struct {
	Decision
	// Redo asks for the container to be deleted, and created again from its
	// original spec, so that the runtime refuses the command in its own way.
	Redo bool
	// MayRun says that the runtime will find the command, and only its exec is
	// likely to fail. Redo then matters for the exit status alone.
	MayRun bool

	command string
	denied  bool // the command is there, and the workload may not run it
}

// ConfirmedBy reports whether the runtime's error refuses the command for the
// cause that Inspect found. runc puts the command in quotes, crun in backticks.
func (v Verdict) ConfirmedBy(err error) bool {
	says := func(words string) bool { return strings.Contains(err.Error(), words) }
	named := says(strconv.Quote(v.command)) || says("`"+v.command+"`")
	return named && (!v.denied || says(unix.EACCES.Error()) || says(unix.EISDIR.Error()))
}

// Inspect confirms or overturns a decision to inject. The runtime has created
// the container, whose first process is pid, and has not started it.
func (i *Init) Inspect(pid int, s settings.Settings, before Decision) Verdict {
	verdict, ok := guard.Within("inspect", inspectLimit, func() Verdict { return i.examine(pid, s, before) })
	if !ok {
		verdict = unsure(s.Init, before, "its command could not be examined in time")
	}
	if verdict.Injected {
		i.plan.InPlace = false
		if err := i.write(); err != nil {
			i.plan.InPlace = true
			verdict.Decision = Leave(Failed, "cannot arm the init: "+err.Error())
		}
	}
	return verdict
}

func unsure(mode settings.InitMode, before Decision, why string) Verdict {
	if mode == settings.InitAlways {
		return Verdict{Decision: before}
	}
	return Verdict{Decision: Leave(Unsure, why)}
}

func (i *Init) examine(pid int, s settings.Settings, before Decision) Verdict {
	process := i.process
	root, err := openRootfs(pid, process.Cwd)
	if err != nil {
		return Verdict{Decision: Leave(Unsure, "its first process cannot be examined: "+err.Error())}
	}
	defer unix.Close(root.fd)
	if !root.isSameFile(i.Path, i.source) {
		// Runtimes such as runsc show us a sandbox, not the container.
		return Verdict{Decision: Leave(Unsupported, "the runtime hides the container's files from the host")}
	}

	c := container{root, process.Env}
	_, command, err := c.lookPath(process.Args[0])
	found := err == nil
	if found {
		err = c.checkFormat(command)
	}
	switch {
	case unreadable(err):
		return unsure(s.Init, before, fmt.Sprintf("%q was not examined: %v", process.Args[0], err))
	case err != nil:
		// A search of PATH passes over what the user may not run, so ask again
		// as a user who may run anything.
		root.user.dacOverride = true
		_, _, privilegedErr := c.lookPath(process.Args[0])
		return Verdict{
			Decision: Leave(BadCommand, fmt.Sprintf("%q: %v", process.Args[0], err)), Redo: true, MayRun: found,
			command: process.Args[0], denied: errors.Is(err, unix.EACCES) || privilegedErr == nil,
		}
	}
	if s.Init != settings.InitAlways {
		if decision, leave := c.mayNeedPID1(process.Args, s); leave {
			return Verdict{Decision: decision}
		}
	}
	return Verdict{Decision: before}
}

func openRootfs(pid int, cwd string) (*rootfs, error) {
	status, err := procfs.ReadStatus(pid)
	if err != nil {
		return nil, err
	}
	const fileSystemID = 3
	if len(status.UIDs) <= fileSystemID || len(status.GIDs) <= fileSystemID {
		return nil, fmt.Errorf("process %d has no ids", pid)
	}
	remote, err := remoteMounts(pid)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open(procfs.Path(pid, "root"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the root of process %d: %w", pid, err)
	}
	return &rootfs{fd: fd, cwd: cwd, remote: remote, user: user{
		uid:         status.UIDs[fileSystemID],
		gids:        append(status.Groups, status.GIDs[fileSystemID]),
		dacOverride: status.EffectiveCaps&(1<<unix.CAP_DAC_OVERRIDE) != 0,
	}}, nil
}

// isSameFile reports whether name is the host's file source.
func (r *rootfs) isSameFile(name, source string) bool {
	handle, _, err := r.resolve(name)
	if err != nil {
		return false
	}
	defer unix.Close(handle)
	var inside, outside unix.Stat_t
	return unix.Fstat(handle, &inside) == nil && unix.Stat(source, &outside) == nil && inside.Dev == outside.Dev && inside.Ino == outside.Ino
}

// remoteMounts returns the mount points whose answers come from a server or a
// daemon. If one hangs, a lookup of ours that we cannot cancel would make the
// workload's own lookup wait behind it, where not even SIGKILL reaches.
func remoteMounts(pid int) (map[string]bool, error) {
	table, err := procfs.ReadFile(procfs.Path(pid, "mountinfo"))
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMountsFromReader(bytes.NewReader(table), nil)
	if err != nil {
		return nil, fmt.Errorf("parse the mounts of process %d: %w", pid, err)
	}
	remote := map[string]bool{}
	for _, m := range mounts {
		kind, _, _ := strings.Cut(m.FSType, ".") // fuse.sshfs
		remote[m.Mountpoint] = slices.Contains(remoteTypes, kind)
	}
	return remote, nil
}

var remoteTypes = []string{"fuse", "fuseblk", "nfs", "nfs4", "cifs", "smb3", "ceph", "9p", "virtiofs", "lustre", "afs", "autofs"}
