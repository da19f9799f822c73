package collect

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// collectWith has a helper collect the parent's first children, and closes it.
func (p *parent) collectWith(ctx context.Context, h Helper, n int) ([]int, error) {
	defer h.Close()
	req := p.request(nil)
	var take []model.Zombie
	for _, child := range p.zombies()[:n] {
		take = append(take, model.Zombie{PID: child.PID, StartTime: child.StartTime})
	}
	return h.Collect(ctx, model.Parent{PID: p.pid, StartTime: req.Parent.StartTime, Cgroup: req.Cgroup}, take, Haste{Patience: longPatience}, new(model.Tracing))
}

func newPool(t *testing.T) *Pool {
	pool := new(Pool)
	t.Cleanup(func() {
		for _, process := range slices.Clone(pool.idle) {
			pool.expire(process)
		}
	})
	return pool
}

func TestAPoolKeepsItsHelperAndReplacesADeadOne(t *testing.T) {
	t.Parallel()
	starts := 0
	h := Helper{Spawn: (&spawner{edit: func(*exec.Cmd) { starts++ }}).spawn, Pool: newPool(t)}
	collect := func(wantStarts int) (descriptors int) {
		t.Helper()
		if collected, err := startC(t, 20, "futex").collectWith(t.Context(), h, 20); len(collected) != 20 || starts != wantStarts {
			t.Fatalf("collected %v after %d starts: %v", collected, starts, err)
		}
		return len(must(os.ReadDir(procfs.Path(h.Pool.idle[0].process.PID, "fd"))))
	}
	if first, second := collect(1), collect(1); first != second {
		t.Errorf("the helper's descriptors went from %d to %d", first, second)
	}
	kept := h.Pool.idle[0]
	kept.kill()
	startC(t, 0, "futex").eventually("it has ended", func() bool { return len(kept.exited) > 0 })
	collect(2)

	kept = h.Pool.idle[0]
	h.Pool.expire(kept)
	if procfs.Alive(kept.process) || len(h.Pool.idle)+h.Pool.inUse != 0 {
		t.Errorf("after its time the pool has %d idle and %d in use", len(h.Pool.idle), h.Pool.inUse)
	}
}

func TestAHungHelperHoldsUpNoOtherParentAndIsNotKept(t *testing.T) {
	t.Parallel()
	pool := newPool(t)
	stuck := startC(t, 1, "sleep")
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := stuck.collectWith(ctx, Helper{Spawn: atStep(25, "THEN=hang").spawn, Pool: pool}, 1)
		ended <- err
	}()
	stuck.eventually("it is stopped", func() bool { return must(procfs.ReadStat(stuck.pid)).State == 't' })
	if collected, err := startC(t, 1, "futex").collectWith(t.Context(), Helper{Spawn: new(spawner).spawn, Pool: pool}, 1); len(collected) != 1 {
		t.Errorf("beside it: %v", err)
	}
	cancel()
	if err := <-ended; !errors.Is(err, errInterrupted) || len(pool.idle) != 1 || pool.inUse != 0 {
		t.Errorf("%v; the pool has %d idle and %d in use", err, len(pool.idle), pool.inUse)
	}
	stuck.checkUndisturbed()
}

type fakeFreezer struct{ atomic.Bool }

func (f *fakeFreezer) Frozen() bool { return f.Load() }
func (f *fakeFreezer) AwaitThaw()   {}

func TestAKeptHelperKeepsOutOfAPausedContainer(t *testing.T) {
	t.Parallel()
	p := startC(t, 1, "sleep")
	freezer := new(fakeFreezer)
	h := Helper{Spawn: atStep(25, "THEN=hang").spawn, Pool: newPool(t), Freezer: freezer}
	freezer.Store(true)
	if _, err := p.collectWith(t.Context(), h, 1); !errors.Is(err, errPaused) || len(h.Pool.idle) != 1 {
		t.Fatalf("while paused: %v", err)
	}

	freezer.Store(false)
	ended := make(chan error)
	go func() {
		_, err := p.collectWith(t.Context(), h, 1)
		ended <- err
	}()
	p.eventually("it is stopped", func() bool { return must(procfs.ReadStat(p.pid)).State == 't' })
	freezer.Store(true)
	if err := <-ended; !errors.Is(err, errPaused) || must(procfs.ReadStatus(p.pid)).TracerPID != 0 {
		t.Errorf("paused in mid-stop: %v", err)
	}
	p.checkUndisturbed()
}

// A restored thread would find no stub there.
func TestAHelperThatACheckpointMayCutShortLeavesTheVDSOAlone(t *testing.T) {
	t.Parallel()
	p := startC(t, 1, "sleep")
	vdso := must(readImages(p.pid))[0]
	read := func() []byte {
		data := make([]byte, vdso.end-vdso.header)
		if err := tracee(p.pid).read(vdso.header, data); err != nil {
			t.Fatal(err)
		}
		return data
	}
	before := read()
	collected, err := p.collectWith(t.Context(), Helper{Spawn: new(spawner).spawn, Freezer: new(fakeFreezer)}, 1)
	if len(collected) != 1 || !slices.Equal(read(), before) {
		t.Errorf("collected %v, %v; the vDSO may have changed", collected, err)
	}
}
