package watch

import (
	"context"
	"errors"
	"time"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/internal/evidence"
)

const (
	maxExecutables = 256
	readPatience   = 3 * time.Second
	// After a read that timed out, the next has to wait: a helper that hangs in a
	// file system may be beyond killing. The pause doubles each time.
	firstReadPause = 5 * time.Second
)

// executables is what helpers have read of a container's executables.
type executables struct {
	runtimes map[evidence.File]evidence.Runtime
	pause    time.Duration
	paused   time.Time // until when
}

var errNotNow = errors.New("no helper may read an executable now")

// readRuntime implements evidence.Search.ReadRuntime, and caches the result for
// each executable. The caller holds reading.
func (w *Watcher) readRuntime(p model.Parent, file evidence.File) (evidence.Runtime, error) {
	e := &w.executables
	if runtime, known := e.runtimes[file]; known {
		return runtime, nil
	}
	if time.Now().Before(e.paused) || !w.limiters.helpers.Allow() {
		return evidence.Runtime{}, errNotNow
	}
	ctx, cancel := context.WithTimeout(w.ctx, readPatience)
	defer cancel()
	h := w.newHelper()
	defer h.Close()
	runtime, err := h.ReadRuntime(ctx, p)
	if err != nil {
		if ctx.Err() != nil {
			e.pause = max(2*e.pause, firstReadPause)
			e.paused = time.Now().Add(e.pause)
		}
		return evidence.Runtime{}, err
	}
	if e.runtimes == nil || len(e.runtimes) >= maxExecutables {
		e.runtimes = map[evidence.File]evidence.Runtime{}
	}
	e.runtimes[file] = runtime
	return runtime, nil
}
