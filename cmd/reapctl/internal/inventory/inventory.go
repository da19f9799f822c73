// Package inventory finds the state of a node's containers. Our shims are asked; for other
// shims, and ours that do not answer, it takes the census itself.
package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/ttrpc"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/bundle"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
	"github.com/reapshim/reapshim/shim/api"
)

// Read returns a container for each bundle that still exists, in the same order.
// Every shim is asked at once, so any number of hung ones cost one timeout.
func Read(ctx context.Context, bundles []bundle.Bundle, timeout time.Duration) []Container {
	answers := map[string]func() (*api.StatusResponse, error){}
	for _, b := range bundles {
		if b.Ours && b.ShimAddress != "" && answers[b.ShimAddress] == nil {
			answers[b.ShimAddress] = sync.OnceValues(func() (*api.StatusResponse, error) {
				return ask(ctx, b.ShimAddress, timeout)
			})
		}
	}

	containers := make([]Container, len(bundles))
	var group sync.WaitGroup
	for i, b := range bundles {
		group.Go(func() { containers[i] = readOne(ctx, b, answers[b.ShimAddress], timeout) })
	}
	group.Wait()

	// A container that was deleted under our eyes is no failure.
	return slices.DeleteFunc(containers, func(c Container) bool {
		return c.Error != "" && errors.Is(unix.Access(c.Bundle.Dir, unix.F_OK), fs.ErrNotExist)
	})
}

// New returns a container of which only the bundle is known.
func New(b bundle.Bundle) Container {
	c := Container{Identity: Identify(b), Bundle: b, State: Unknown, PID: b.PID, Shim: shimName(b), Init: b.Init}
	if !b.Ours {
		c.Init = model.InitDecision{Reason: "other-shim", Detail: "the container does not run under reapshim"}
	}
	return c
}

func readOne(ctx context.Context, b bundle.Bundle, answer func() (*api.StatusResponse, error), timeout time.Duration) Container {
	c := New(b)
	var shimErr error
	if answer != nil {
		var shim *api.StatusResponse
		shim, shimErr = answer()
		for _, known := range shim.GetContainers() {
			if known.GetId() == b.ID {
				c.fill(shim, known)
			}
		}
	}
	var localErr error
	if c.Census == nil && b.PID != 0 {
		localErr = c.countLocally(ctx, timeout)
	}
	// A bundle appears a moment before its shim, and goes a moment after it.
	if c.State != Running && errors.Is(shimErr, errShimGone) {
		shimErr = nil
	}
	if err := cmp.Or(shimErr, localErr); err != nil {
		c.Error = err.Error()
	}
	return c
}

func (c *Container) countLocally(ctx context.Context, timeout time.Duration) error {
	if c.Bundle.Err != nil {
		return c.Bundle.Err
	}
	census, err := walk(ctx, c.Bundle.Dir, timeout, c.Bundle.Scope, summary)
	switch {
	case procfs.Gone(err):
		c.State = Stopped
		return nil
	case err == nil:
		c.State, c.Census = Running, census
	}
	return err
}

// shimName shortens containerd-shim-NAME-v2 to NAME.
func shimName(b bundle.Bundle) string {
	if b.Ours {
		return Ours
	}
	if b.ShimBinary == "" {
		return "unknown"
	}
	name := strings.TrimPrefix(filepath.Base(b.ShimBinary), "containerd-shim-")
	return strings.TrimSuffix(strings.TrimSuffix(name, "-v1"), "-v2")
}

func ask(ctx context.Context, address string, timeout time.Duration) (*api.StatusResponse, error) {
	return Call(ctx, address, timeout, func(ctx context.Context, shim *api.Client) (*api.StatusResponse, error) {
		return shim.Status(ctx, &api.StatusRequest{})
	})
}

var errShimGone = errors.New("the shim is not running")

// Call makes one call to a shim, and words its failure for an operator.
func Call[T any](ctx context.Context, address string, timeout time.Duration, call func(context.Context, *api.Client) (*T, error)) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	shim, err := api.Dial(ctx, address)
	if err != nil {
		return nil, Explain(err, timeout)
	}
	defer shim.Close()
	answer, err := call(ctx, shim)
	return answer, Explain(err, timeout)
}

// Explain words the failure of a call to a shim.
func Explain(err error, timeout time.Duration) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded), status.Code(err) == codes.DeadlineExceeded:
		return fmt.Errorf("the shim did not answer within %v", timeout)
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, fs.ErrNotExist), errors.Is(err, ttrpc.ErrClosed):
		return errShimGone
	case status.Code(err) == codes.Unimplemented:
		return errors.New("the shim does not offer reapshim's service")
	}
	if s, ok := status.FromError(err); ok {
		return errors.New(s.Message())
	}
	return fmt.Errorf("cannot reach the shim: %w", err)
}
