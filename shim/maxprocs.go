package shim

import (
	"os"
	"path/filepath"
	"sync"
)

// Upstream starts the shim with GOMAXPROCS=4, and runc inherits that. Neither has
// work for several processors. With more than one, each goroutine that becomes
// ready wakes another thread, and each processor has memory of its own.
const maxProcsEnv = "GOMAXPROCS"

// runtimeProcs decides on the GOMAXPROCS that the OCI runtime inherits. runc gets
// one processor. Hooks inherit from runc, and they or another runtime may leave a
// busy process behind, so the first container with either ends that for the shim.
type runtimeProcs struct {
	mu       sync.Mutex
	lowered  bool
	ended    bool
	original string
}

// before is called before each Create. plain says that the container has neither.
func (p *runtimeProcs) before(plain bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch p.ended = p.ended || !plain; {
	case !p.ended && !p.lowered:
		p.original = os.Getenv(maxProcsEnv)
		p.lowered = os.Setenv(maxProcsEnv, "1") == nil
	case p.ended && p.lowered:
		p.lowered = os.Setenv(maxProcsEnv, p.original) != nil
	}
}

// isRunc takes the BinaryName of the runtime's options.
func isRunc(binary string) bool { return binary == "" || filepath.Base(binary) == "runc" }
