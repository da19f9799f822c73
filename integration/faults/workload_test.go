//go:build faults

package faults

import (
	"fmt"
	"slices"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/reapshim/reapshim/integration/internal/loadgen"
	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// stillReaps checks that our init goes on reaping, and that the shim hears of it.
func stillReaps(s *scene) {
	if !s.ours {
		return
	}
	const orphans = 20
	before := loadgen.Status(s.t, s.subject).GetReapedByInit()
	loadgen.Do(s.t, s.subject, "orphans", orphans)
	node.Eventually(s.t, "the shim to count the orphans", func() bool {
		return loadgen.Status(s.t, s.subject).GetReapedByInit() == before+orphans
	})
}

// stillCollects checks that an interrupted collection is taken up again.
func stillCollects(s *scene) {
	if s.ours {
		node.Eventually(s.t, "the zombies to be collected", func() bool { return len(s.subject.Zombies(s.t)) == 0 })
	}
}

// order gives the workload commands, which it carries out as soon as it runs.
func order(commands ...string) func(*scene) {
	return func(s *scene) {
		for _, command := range commands {
			s.subject.Type(s.t, command+"\n")
		}
	}
}

// endure checks that the shim goes on answering while a workload misbehaves, and
// does not grow from it. It first waits until the shim has read size bytes.
func endure(s *scene, size int) {
	before, start := loadgen.Memory(s.t, s.shim.PID, "Anonymous"), bytesRead(s.t, s.shim.PID)
	node.Eventually(s.t, "the shim to read the flood", func() bool { return bytesRead(s.t, s.shim.PID)-start >= size })
	for range 6 {
		checkProbe(s.t, s.bystander.Exec)
		if s.ours {
			loadgen.Status(s.t, s.subject)
		}
	}
	if after := loadgen.Memory(s.t, s.shim.PID, "Anonymous"); after > before+maxGrowth>>10 {
		s.t.Errorf("the shim grew from %.0f kB to %.0f kB", before, after)
	}
}

const (
	maxGrowth = 12 << 20 // bytes
	// flood is enough to pass maxGrowth, if the shim were to keep what it reads.
	flood = 16 << 20
)

func bytesRead(t *testing.T, pid int) (count int) {
	_, err := fmt.Sscanf(node.ReadFile(t, procfs.Path(pid, "io")), "rchar: %d", &count)
	node.Must(t, err)
	return count
}

// alive lists the stages at which a workload can be told to misbehave. Before
// its start, it does so as the first thing.
var alive = span(created, stopping)

func TestForkBomb(t *testing.T) {
	run(t, fault{
		name:    "under-its-limit",
		stages:  slices.DeleteFunc(slices.Clone(alive), func(st stage) bool { return st == collecting }), // it causes its own
		prepare: func(s *scene) { s.spec.Pids = 60 },
		strike:  order("bomb"), meanwhile: func(s *scene) { endure(s, 0) },
	})
}

func TestChannel(t *testing.T) {
	command := func(verb string, fd int) string { return fmt.Sprintf("%s %d", verb, fd) }
	const reports, signals, writeEnd = wire.ReportsFD, wire.SignalsFD, 1
	abuse := func(name string, stages []stage, size int, commands ...string) fault {
		return fault{
			name: name, stages: stages, oursOnly: true,
			prepare: func(s *scene) {
				s.spec.Opts = append(s.spec.Opts, oci.WithAddedCapabilities([]string{"CAP_SYS_PTRACE"}))
			},
			strike: order(commands...),
			meanwhile: func(s *scene) {
				endure(s, size)
				// More than the pipe holds. The counts are the workload's to spoil.
				loadgen.Do(s.t, s.subject, "orphans", 2500)
			},
		}
	}
	once := []stage{running}
	run(t,
		abuse("flooded", alive, flood, command("junk", reports+writeEnd), command("winch", signals+writeEnd)),
		abuse("forged", once, flood, command("forge", reports+writeEnd)),
		abuse("drained", once, 0, command("steal", reports), command("steal", signals)),
		abuse("closed", alive, 0, command("close", reports), command("close", reports+writeEnd), command("close", signals), command("close", signals+writeEnd)),
		abuse("closed-for-reading", once, 0, command("close", reports), command("close", signals)),
		abuse("closed-for-writing", once, 0, command("close", reports+writeEnd), command("close", signals+writeEnd)),
	)
}
