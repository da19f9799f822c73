package node

import (
	"bytes"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// thawTime lets a parent that was frozen catch up with its children.
const thawTime = 2 * time.Second

func spawnHelper(cmd *exec.Cmd) (wait func() error, err error) {
	// Ctrl-C must reach only us: we then ask the helper to finish.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd.Wait, cmd.Start()
}

// freezer keeps helpers out of a paused container. Our shim is told of a pause or a
// checkpoint beforehand, but here only the cgroup shows either.
type freezer struct {
	scope     census.Container
	dir       atomic.Pointer[string]
	wasFrozen atomic.Bool
}

func (f *freezer) AwaitThaw() {
	if f.wasFrozen.Load() && !f.Frozen() && f.wasFrozen.Swap(false) {
		time.Sleep(thawTime)
	}
}

func (f *freezer) Frozen() bool {
	dir, err := f.locate()
	holds := func(file, text string) bool {
		data, _ := procfs.ReadFile(dir + "/" + file)
		return bytes.Contains(data, []byte(text))
	}
	frozen := err == nil && (holds("freezer.state", "FR") || holds("cgroup.freeze", "1") || holds("cgroup.events", "frozen 1"))
	if frozen {
		f.wasFrozen.Store(true)
	}
	return frozen
}

// locate finds the cgroup by the container's spec. The helper goes by
// /proc/PID/cgroup, which leads nowhere from inside a cgroup namespace.
func (f *freezer) locate() (string, error) {
	if dir := f.dir.Load(); dir != nil {
		return *dir, nil
	}
	c, err := census.Open(f.scope)
	if err != nil {
		return "", err
	}
	dir, err := c.CgroupDir("freezer")
	// A lone process may be moved to another cgroup at any time.
	if err == nil && f.scope.Scope != census.OneProcess {
		f.dir.Store(&dir)
	}
	return dir, err
}
