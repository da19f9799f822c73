// Package cgstats answers containerd's Stats request for a container, with the
// reply that upstream's task service would give, at a fraction of the cost.
//
// CRI asks every second. Upstream opens some thirty files each time, and that is
// most of what an idle shim does. We keep them open and read them again, so no
// value is older than the request. Whatever is not as we expect it, upstream answers.
package cgstats

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/containerd/cgroups/v3/cgroup1"
	v1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	v2 "github.com/containerd/cgroups/v3/cgroup2/stats"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/reapshim/reapshim/runtime/procfs"
)

// maxFailures bounds the requests that pay for our attempt and for upstream's.
const maxFailures = 3

// Reader reads one container's cgroup. Its zero value leaves all to upstream.
type Reader struct {
	mu         sync.Mutex
	pid        int
	membership []byte // /proc/PID/cgroup, as upstream saw it
	attempts   int    // how many are left

	files files
	// metrics is set from a reply of upstream's until a failure.
	metrics func(*files) proto.Message
	typeURL string
}

// Locate notes the cgroup of a first process that upstream has just created.
// Upstream stays with that cgroup, wherever the process moves later.
func (r *Reader) Locate(pid int) {
	if membership, err := procfs.ReadFile(procfs.Path(pid, "cgroup")); err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.pid = pid
		r.membership = membership
		r.attempts = maxFailures
	}
}

// Read returns nil if upstream is to answer, and then an error if that is for a
// new reason. It does not wait for another Read, which may hang in the kernel.
func (r *Reader) Read() (*anypb.Any, error) {
	if !r.mu.TryLock() {
		return nil, nil
	}
	defer r.mu.Unlock()
	metrics := r.metrics
	if metrics == nil {
		return nil, nil
	}
	// Clear it during the read, so that after an error or a panic upstream answers.
	r.metrics = nil
	value, err := proto.Marshal(metrics(&r.files))
	if err = errors.Join(r.files.err, err); err != nil {
		r.files.close()
		return nil, err
	}
	r.metrics = metrics
	return &anypb.Any{TypeUrl: r.typeURL, Value: value}, nil
}

// Learn takes a reply of upstream's as the pattern for ours. It proves that
// upstream has found the cgroup, and names the version and the huge page sizes.
func (r *Reader) Learn(reply *anypb.Any) error {
	if !r.mu.TryLock() {
		return nil
	}
	defer r.mu.Unlock()
	if r.metrics != nil || r.attempts == 0 {
		return nil
	}
	r.attempts--
	pattern, err := reply.UnmarshalNew()
	if err != nil {
		return fmt.Errorf("decode upstream's reply: %w", err)
	}
	r.typeURL = reply.GetTypeUrl()
	switch pattern := pattern.(type) {
	case *v1.Metrics:
		// Upstream's own search starts from a pid, so it serves only while the
		// process has stayed where it was.
		path := cgroup1.PidPath(r.pid)
		if now, _ := procfs.ReadFile(procfs.Path(r.pid, "cgroup")); !bytes.Equal(now, r.membership) {
			return fmt.Errorf("process %d has left its cgroup", r.pid)
		}
		group, err := findV1(path, pattern)
		if err != nil {
			return fmt.Errorf("find the cgroup of process %d: %w", r.pid, err)
		}
		r.metrics = group.metrics
	case *v2.Metrics:
		group, err := findV2("/sys/fs/cgroup", r.membership, pattern)
		if err != nil {
			return fmt.Errorf("find the cgroup of process %d: %w", r.pid, err)
		}
		r.metrics = group.metrics
	default:
		return fmt.Errorf("upstream's reply is a %s", r.typeURL)
	}
	return nil
}

// Close leaves all further requests to upstream.
func (r *Reader) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.metrics = nil
	r.attempts = 0
	r.files.close()
}
