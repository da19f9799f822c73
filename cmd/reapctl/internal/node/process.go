package node

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// errNoProcess means that a pid names no live process.
var errNoProcess = errors.New("no such process")

// kernelThread is the kernel's PF_KTHREAD.
const kernelThread = 0x00200000

// Process is a live process.
type Process struct {
	record.ProcessIdentity
	// Bundle is its container, if an engine has named one.
	Bundle *Bundle
	// Cgroups is the content of its /proc/PID/cgroup.
	Cgroups string

	stat procfs.Stat
}

// Scope says where to find the process's zombies and its pids limit.
func (p Process) Scope() census.Container {
	c := census.Container{PID: p.PID, StartTime: p.stat.StartTime, Scope: census.OneProcess, CgroupsPath: cgroupPath(p.Cgroups, "pids", "")}
	if p.Bundle != nil {
		c.ID = p.Bundle.ID
		c.CgroupsPath = p.Bundle.CgroupsPath
	}
	return c
}

// findProcess returns the process that an operator has named. It ignores Address and
// Namespace: a process has its container's protection, whichever engine was asked about.
func (n Node) findProcess(ctx context.Context, pid int) (Process, error) {
	bundles, _ := new(Finder).All(ctx, n.Timeout) // Rules.Process allows for a container that is not known
	p, err := readProcess(ctx, pid, bundles, n.Timeout)
	if err == nil {
		status, statusErr := procfs.ReadStatus(pid)
		err = p.check(status.TGID)
		if statusErr != nil {
			err = fmt.Errorf("%w: %d", errNoProcess, pid)
		}
	}
	if errors.Is(err, errNoProcess) {
		err = exitcode.With(exitcode.NoMatch, err)
	}
	return p, err
}

// rulesFor returns what the node says of a process that an operator has named. An
// agent in a pod may have a node config that only it can read, so it is asked too.
func (n Node) rulesFor(ctx context.Context, p Process) (settings.Settings, *model.Skip) {
	set, refusal := n.rules().Process(p, programOf(ctx, p.PID, n.Timeout))
	if refusal != nil || set.LeftAlone != "" || p.Bundle == nil {
		return set, refusal
	}
	c := newContainer(*p.Bundle)
	_ = n.askAgents(ctx).fill(&c) // --pid is the way past an agent that hangs
	if c.Refusal != nil && (c.Refusal.Reason == Disabled || c.Refusal.Reason == BadNodeConfig) {
		return set, c.Refusal
	}
	if c.Settings != nil {
		set.LeftAlone = c.Settings.LeftAlone
	}
	return set, nil
}

// check says why p is no parent to work on.
func (p Process) check(threadGroup int) error {
	switch {
	case threadGroup != p.PID:
		return fmt.Errorf("%w: %d is a thread, and its process is --pid %d", errNoProcess, p.PID, threadGroup)
	case p.stat.Zombie():
		return fmt.Errorf("%w: %d is a zombie, and its parent is --pid %d", errNoProcess, p.PID, p.stat.PPID)
	case p.PID == 1:
		return errors.New("the host's PID 1 is refused: the machine cannot do without it. For a container's PID 1, give its pid on the host")
	case p.stat.Flags&kernelThread != 0:
		return fmt.Errorf("%s is refused: it is a kernel thread", p.Label())
	}
	return nil
}

func readProcess(ctx context.Context, pid int, bundles []Bundle, timeout time.Duration) (Process, error) {
	p := Process{ProcessIdentity: record.ProcessIdentity{PID: pid}}
	cgroups, err := procfs.ReadFile(procfs.Path(pid, "cgroup"))
	if err == nil {
		p.Cgroups = string(cgroups)
		path := cgroupPath(p.Cgroups, "name=systemd", "", "pids")
		p.Cgroup = text.Clean(path, model.MaxSentence)
		if !InContainer(p.Cgroups) { // the cgroup then says more than the unit around it
			p.Unit = text.Clean(unitOf(path), model.MaxSentence)
		}
		// Reading stat waits for a process that is stuck in exec.
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		p.stat, err = guard.Await(ctx, "stat", strconv.Itoa(pid), func() (procfs.Stat, error) { return procfs.ReadStat(pid) })
	}
	if procfs.Gone(err) {
		return p, fmt.Errorf("%w: %d", errNoProcess, pid)
	} else if err != nil {
		return p, fmt.Errorf("read process %d: %w", pid, err)
	}
	p.Name = text.Clean(p.stat.Name, model.MaxName)
	if p.Bundle = containerOf(bundles, pid, p.Cgroups); p.Bundle != nil {
		p.Container = &p.Bundle.Identity
	}
	return p, nil
}
