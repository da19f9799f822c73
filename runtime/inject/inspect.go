package inject

import (
	"fmt"
	"time"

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
	// original spec.
	Redo bool
}

// Inspect confirms or overturns a decision to inject. The runtime has created
// the container, whose first process is pid, and has not started it.
func (i *Init) Inspect(pid int, s settings.Settings, before Decision) Verdict {
	verdict, ok := guard.Within("inspect", inspectLimit, func() Verdict { return i.look(pid, s.Init, before) })
	if !ok {
		verdict = unsure(s.Init, before, "its command could not be examined in time")
	}
	if !verdict.Injected && !verdict.Redo {
		i.plan.InPlace = true
		verdict.Redo = i.write() != nil
	}
	return verdict
}

func unsure(mode settings.InitMode, before Decision, why string) Verdict {
	if mode == settings.InitAlways {
		return Verdict{Decision: before}
	}
	return Verdict{Decision: Leave(Unsure, why)}
}

func (i *Init) look(pid int, mode settings.InitMode, before Decision) Verdict {
	process := i.process
	root, err := openRootfs(pid, process.Cwd)
	if err == nil {
		defer unix.Close(root.fd)
		err = root.holds(i.Path, i.source)
	}
	if err != nil {
		// Runtimes such as runsc show us a sandbox, not the container.
		return Verdict{Leave(Unsupported, fmt.Sprintf("the init is not where the runtime was to mount it: %v", err)), true}
	}

	c := container{root, process.Env}
	switch err := c.checkRunnable(process.Args[0]); {
	case unreadable(err):
		return unsure(mode, before, fmt.Sprintf("%q cannot be read: %v", process.Args[0], err))
	case err != nil:
		return Verdict{Leave(BadCommand, fmt.Sprintf("%q: %v", process.Args[0], err)), true}
	}
	if mode != settings.InitAlways {
		if name := c.findInit(process.Args); name != "" {
			return Verdict{Decision: Leave(HasInit, fmt.Sprintf("the workload is or becomes an init: %s", name))}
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
	fd, err := unix.Open(procfs.Path(pid, "root"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &rootfs{fd: fd, cwd: cwd, user: user{
		uid:         status.UIDs[fileSystemID],
		gids:        append(status.Groups, status.GIDs[fileSystemID]),
		dacOverride: status.EffectiveCaps&(1<<unix.CAP_DAC_OVERRIDE) != 0,
	}}, nil
}

// holds checks that name is the host's file source, and can be run.
func (r *rootfs) holds(name, source string) error {
	handle, _, err := r.resolve(name)
	if err != nil {
		return err
	}
	defer unix.Close(handle)
	var inside, outside unix.Stat_t
	var mount unix.Statfs_t
	switch {
	case unix.Fstat(handle, &inside) != nil || unix.Stat(source, &outside) != nil || inside.Dev != outside.Dev || inside.Ino != outside.Ino:
		return fmt.Errorf("%s is another file", name)
	case unix.Fstatfs(handle, &mount) != nil || mount.Flags&unix.ST_NOEXEC != 0:
		return fmt.Errorf("%s is mounted noexec", name)
	}
	return nil
}
