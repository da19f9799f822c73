package collect

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// statOf returns errGone unless p's pid still belongs to p.
func statOf(p Process) (procfs.Stat, error) {
	stat, err := procfs.StatOf(p)
	if procfs.Gone(err) {
		return stat, errGone
	}
	return stat, err
}

// checkAlive returns errGone if p is dead, collected or not.
func checkAlive(p Process) error {
	stat, err := statOf(p)
	if err == nil && stat.Zombie() {
		return errGone
	}
	return err
}

func (r *Request) checkParent() error {
	if err := checkAlive(r.Parent); err != nil {
		return err
	}
	cgroup, err := procfs.ReadFile(procfs.Path(r.Parent.PID, "cgroup"))
	if err == nil && string(bytes.TrimSpace(cgroup)) != strings.TrimSpace(r.Cgroup) {
		return skipf(Changed, "the parent is no longer in the cgroup where it was found")
	}
	return err
}

// prepare learns what it can without touching the parent.
func (j *job) prepare() error {
	if err := j.checkParent(); err != nil {
		return err
	}
	// Two helpers on two threads could choose the same place for their stubs.
	// The lock lasts until the job ends, and binds the helpers of every shim
	// and of reapctl.
	var err error
	j.lock, err = os.Open(procfs.Path(j.Parent.PID, "mem"))
	if errors.Is(err, unix.ESRCH) { // the main thread has exited, and has no memory
		j.lock, err = os.Open(procfs.Path(j.Parent.PID, "stat"))
	}
	if err != nil {
		return fmt.Errorf("open its memory: %w", err)
	}
	if errors.Is(unix.Flock(int(j.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return skipf(Traced, "another helper is still at work on the parent")
	}
	status, err := procfs.ReadStatus(j.Parent.PID)
	if err != nil {
		return err
	}
	if err := checkUntraced(status); err != nil {
		return err
	}
	if j.images, err = readImages(j.Parent.PID); err != nil {
		return err
	}
	// CRIU saves a changed page of a file, but restores the kernel's own vDSO.
	if j.MayBeCheckpointed && len(j.images) > 0 && j.images[0].vdso {
		j.images = append(j.images[1:], j.images[0])
	}
	j.pids = procfs.OpenPIDTranslator(j.Parent.PID, len(status.NSpid)-1)
	return nil
}

func checkUntraced(status procfs.Status) error {
	if status.TracerPID != 0 {
		return skipf(Traced, "the parent is being traced by process %d", status.TracerPID)
	}
	return nil
}

// checkThread refuses a thread that must not be made to run anything.
func checkThread(status procfs.Status) error {
	switch {
	case status.State == 'T':
		return errStopped
	case status.Seccomp == unix.SECCOMP_MODE_STRICT:
		return skipf(Seccomp, "the parent is in seccomp's strict mode, where wait4 would kill it")
	case strings.Contains(status.ThreadFeatures, "shstk"):
		return errShadowStack
	}
	return nil
}

// checkNotFrozen looks at the freezers of a /proc/PID/cgroup. Where it cannot
// see one, a frozen parent shows as unresponsive or as never in a safe call.
func checkNotFrozen(cgroups string) error {
	holds := func(path, text string) bool {
		data, _ := procfs.ReadFile("/sys/fs/cgroup" + path)
		return bytes.Contains(data, []byte(text))
	}
	for line := range strings.Lines(cgroups) {
		_, line, _ = strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		controllers, dir, _ := strings.Cut(line, ":")
		v1 := strings.Contains(controllers, "freezer") && holds("/"+controllers+dir+"/freezer.state", "FR") // FREEZING too
		v2 := controllers == "" && (holds(dir+"/cgroup.events", "frozen 1") || holds("/unified"+dir+"/cgroup.events", "frozen 1"))
		if v1 || v2 {
			return skipf(Frozen, "the parent's cgroup is frozen")
		}
	}
	return nil
}

// child is a zombie, with the pid by which its parent knows it.
type child struct {
	Process
	local  int
	handle procfs.Handle
}

// openChild returns p if it is a dead child of the parent. It stays one until it
// is collected, or the parent exits.
func (j *job) openChild(p Process) (child, error) {
	// Translate first. Open then proves that the pid had not been reused by then.
	local, untranslated := j.pids.Translate(p.PID)
	handle, stat, err := procfs.Open(p)
	switch {
	case procfs.Gone(err):
		return child{}, errGone
	case err != nil:
		return child{}, err
	case !stat.Zombie() || stat.PPID != j.Parent.PID:
		err = skipf(Changed, "process %d is not a dead child of this parent", p.PID)
	case untranslated != nil:
		err = skipf(Changed, "process %d has no pid in the parent's namespace", p.PID)
	default:
		return child{p, local, handle}, nil
	}
	handle.Close()
	return child{}, err
}

// check returns errGone once the child has been collected.
func (c child) check() error {
	err := c.handle.Check()
	if procfs.Gone(err) {
		return errGone
	}
	return err
}
