package node

import (
	"bytes"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/collect"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	// freezerPoll is well below the time that CRIU takes to start.
	freezerPoll = 10 * time.Millisecond
	// thawTime lets a parent that was frozen catch up with its children.
	thawTime = 2 * time.Second
)

var errFrozen = &model.Skip{Reason: collect.Frozen, Detail: "the container is paused, or is being checkpointed", Retry: true}

// spawner starts helpers, and keeps them out of a paused container. Our shim is
// told of a pause or a checkpoint beforehand. Here only the freezer shows either,
// and a helper that still traced a thread would make the checkpoint fail.
type spawner struct {
	scope     census.Container
	wasFrozen atomic.Bool
}

func (s *spawner) spawn(cmd *exec.Cmd) (wait func() error, err error) {
	frozen := s.freezer()
	if !frozen() && s.wasFrozen.Swap(false) {
		time.Sleep(thawTime)
	}
	if frozen() {
		s.wasFrozen.Store(true)
		return nil, errFrozen
	}
	// Ctrl-C must reach only us: we then ask the helper to finish.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	helper, _ := procfs.Identify(cmd.Process.Pid) // one that has gone needs no signal
	return func() error {
		exited := make(chan error, 1)
		go func() { exited <- cmd.Wait() }()
		for poll := time.Tick(freezerPoll); !frozen(); {
			select {
			case err := <-exited:
				return err
			case <-poll:
			}
		}
		s.wasFrozen.Store(true)
		_ = procfs.Signal(helper, syscall.SIGKILL, nil) // which is safe at any instruction
		<-exited
		return errFrozen
	}, nil
}

// freezer finds the cgroup by the container's spec. The helper goes by
// /proc/PID/cgroup, which leads nowhere from inside a cgroup namespace.
func (s *spawner) freezer() (frozen func() bool) {
	var dir string
	c, err := census.Open(s.scope)
	if err == nil {
		dir, err = c.CgroupDir("freezer")
	}
	holds := func(file, text string) bool {
		data, _ := procfs.ReadFile(dir + "/" + file)
		return bytes.Contains(data, []byte(text))
	}
	return func() bool {
		return err == nil && (holds("freezer.state", "FR") || holds("cgroup.freeze", "1") || holds("cgroup.events", "frozen 1"))
	}
}
