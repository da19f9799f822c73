package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/containerd/ttrpc"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/node"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/shim/api"
)

// serveSocket serves the shim's API to root, on a socket of this agent's own.
func serveSocket(ctx context.Context, service api.ReaperService) (stop func(), err error) {
	if err := os.MkdirAll(node.AgentSockets, 0o700); err != nil {
		return nil, err
	}
	removeDeadSockets(ctx)
	server, err := ttrpc.NewServer(ttrpc.WithServerHandshaker(ttrpc.UnixSocketRequireSameUser()))
	if err != nil {
		return nil, err
	}
	api.RegisterReaperService(server, service)

	// The socket gets its name only once it listens, or another agent would take it for dead.
	path := node.AgentSockets + "/agent-" + rand.Text()[:12] + ".sock"
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path+".new")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(path+".new", 0o600), os.Rename(path+".new", path)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	go func() { _ = server.Serve(ctx, listener) }()
	return func() {
		_ = os.Remove(path)
		_ = server.Close()
	}, nil
}

// removeDeadSockets cleans up after agents that were killed.
func removeDeadSockets(ctx context.Context) {
	for _, address := range node.AgentAddresses() {
		client, err := api.Dial(ctx, address)
		if err == nil {
			_ = client.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(address)
		}
	}
}

// serveReadPort serves the cluster commands until ctx ends.
func (a *agent) serveReadPort(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(int(a.readPort)))
	if err != nil {
		return fmt.Errorf("open --%s: %w", kube.ReadPortFlag, err)
	}
	reader := portReader{a.machine}
	if a.collector != nil {
		reader.machine.Agent = a.collector.fresh()
	}
	server := &http.Server{
		Handler:     kube.ReadPortHandler(reader),
		ReadTimeout: 10 * time.Second, WriteTimeout: 3 * kube.MaxReadTimeout, MaxHeaderBytes: 64 << 10,
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return nil
}

// portReader reads the node as reapctl does there.
type portReader struct{ machine node.Node }

func (r portReader) within(timeout time.Duration) node.Node {
	r.machine.Timeout = cmp.Or(timeout, node.DefaultTimeout)
	return r.machine
}

func (r portReader) Status(ctx context.Context, timeout time.Duration) (record.Status, error) {
	return r.within(timeout).Status(ctx, nil, false)
}

func (r portReader) Explain(ctx context.Context, timeout time.Duration, targets []string) ([]record.Explanation, error) {
	return r.within(timeout).Explain(ctx, targets)
}
