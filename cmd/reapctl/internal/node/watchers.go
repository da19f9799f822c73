package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/shim/api"
)

const (
	// AgentSockets is the directory in which each agent that collects has a socket.
	AgentSockets = "/run/reapshim"
	// UnitNamespace stands where a container has containerd's namespace. An agent
	// knows a unit as "systemd/NAME", and a container by its bundle's directory.
	UnitNamespace = "systemd"
)

// Watcher is a shim of ours, or an agent.
type Watcher interface {
	Status(context.Context, *api.StatusRequest) (*api.StatusResponse, error)
	Collect(context.Context, *api.CollectRequest) (*api.CollectResponse, error)
}

// socket is a Watcher in another process.
type socket struct {
	who     string // "the shim" or "the agent"
	address string
	timeout time.Duration
}

func (n Node) shim(b Bundle) socket {
	return socket{"the shim", b.view.socket(b.ShimAddress), n.Timeout}
}

// AgentAddresses lists the agents' sockets. An agent that was killed leaves its own behind.
func AgentAddresses() []string {
	addresses, _ := filepath.Glob(AgentSockets + "/agent-*.sock") // the pattern is valid
	return addresses
}

func (s socket) Status(ctx context.Context, r *api.StatusRequest) (*api.StatusResponse, error) {
	return call(ctx, s, func(ctx context.Context, client *api.Client) (*api.StatusResponse, error) {
		return client.Status(ctx, r)
	})
}

func (s socket) Collect(ctx context.Context, r *api.CollectRequest) (*api.CollectResponse, error) {
	return call(ctx, s, func(ctx context.Context, client *api.Client) (*api.CollectResponse, error) {
		return client.Collect(ctx, r)
	})
}

func call[T any](ctx context.Context, s socket, request func(context.Context, *api.Client) (*T, error)) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	client, err := api.Dial(ctx, s.address)
	if err != nil {
		return nil, s.explain(err)
	}
	defer client.Close()
	answer, err := request(ctx, client)
	return answer, s.explain(err)
}

var errNotRunning = errors.New("is not running")

// explain words the failure of a call for an operator.
func (s socket) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded), status.Code(err) == codes.DeadlineExceeded:
		return fmt.Errorf("%s did not answer within %v", s.who, s.timeout)
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, fs.ErrNotExist), errors.Is(err, ttrpc.ErrClosed):
		return fmt.Errorf("%s %w", s.who, errNotRunning)
	case status.Code(err) == codes.Unimplemented:
		return fmt.Errorf("%s does not offer reapshim's service", s.who)
	}
	if answer, ok := status.FromError(err); ok {
		return errors.New(answer.Message())
	}
	return fmt.Errorf("cannot reach %s: %w", s.who, err)
}

// agentAnswers is what the node's agents say.
type agentAnswers []agentAnswer

type agentAnswer struct {
	agent      Watcher
	containers []*api.Container
	err        error
}

func (n Node) askAgents(ctx context.Context) agentAnswers {
	answers := agentAnswers{{agent: n.Agent}}
	if n.Agent == nil {
		answers = nil
		for _, address := range AgentAddresses() {
			answers = append(answers, agentAnswer{agent: socket{"the agent", address, n.Timeout}})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, n.Timeout)
	defer cancel()
	var group sync.WaitGroup
	for i := range answers {
		a := &answers[i]
		group.Go(func() {
			response, err := a.agent.Status(ctx, &api.StatusRequest{})
			a.containers = response.GetContainers()
			if !errors.Is(err, errNotRunning) {
				a.err = err
			}
		})
	}
	group.Wait()
	return answers
}

// fill takes in what the first agent that watches c says of it. If none does, it
// returns the error of one that might.
func (answers agentAnswers) fill(c *Container) (err error) {
	for _, a := range answers {
		for _, known := range a.containers {
			if known.GetId() == c.Bundle.Dir && int(known.GetPid()) == c.Bundle.PID {
				c.Agent = true
				c.take(a.agent, known, "the agent")
				return nil
			}
		}
		err = errors.Join(err, a.err)
	}
	return err
}

// WatchedUnits returns the systemd units that the agents watch.
func (n Node) WatchedUnits(ctx context.Context) (units []record.Target) {
	for _, a := range n.askAgents(ctx) {
		for _, known := range a.containers {
			identity, isUnit := unitIdentity(known.GetId())
			if !isUnit {
				continue
			}
			unit := Container{Target: record.Target{Identity: identity, Kind: record.KindUnit, State: record.Stopped, Shim: "none", Agent: true}}
			unit.Init.Reason = otherShim
			unit.take(a.agent, known, "the agent")
			units = append(units, unit.Target)
		}
	}
	return units
}

func unitIdentity(id string) (record.Identity, bool) {
	name, isUnit := strings.CutPrefix(id, UnitNamespace+"/")
	return record.Identity{ID: name, Namespace: UnitNamespace}, isUnit
}
