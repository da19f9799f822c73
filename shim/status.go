package shim

import (
	"context"
	"errors"
	"io"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/internal/version"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/text"
	"github.com/reapshim/reapshim/runtime/watch"
	"github.com/reapshim/reapshim/shim/api"
	"github.com/reapshim/reapshim/shim/internal/exits"
)

// statusService implements shim/api. It never calls upstream's service, whose
// locks a hung runc can hold, and holds none that a task request needs.
type statusService struct {
	containers *table
	hub        *exits.Hub
}

func registerStatus(server *ttrpc.Server, s *service) {
	api.RegisterReaperService(server, statusService{&s.containers, s.hub})
}

// guarded contains a handler's panic: ttrpc would let it end the shim.
func guarded(name string, handle func() error) (err error) {
	if panicked := guard.Do(name, func() { err = handle() }); panicked != nil {
		return status.Error(codes.Internal, panicked.Error())
	}
	return err
}

func (s statusService) find(id string) (*container, error) {
	c := s.containers.get(id)
	if c == nil {
		return nil, status.Errorf(codes.NotFound, "the shim has no container %q", text.Clean(id, model.MaxSentence))
	}
	return c, nil
}

// Status describes one container or all.
func (s statusService) Status(ctx context.Context, r *api.StatusRequest) (*api.StatusResponse, error) {
	response := &api.StatusResponse{ShimVersion: version.String(), ShimPanics: guard.Panics()}
	return response, guarded("api-status", func() error {
		containers := s.containers.list()
		if id := r.GetContainerId(); id != "" {
			c, err := s.find(id)
			if err != nil {
				return err
			}
			containers = []*container{c}
		}
		for _, c := range containers {
			response.Containers = append(response.Containers, s.describe(ctx, c))
		}
		return nil
	})
}

func (s statusService) describe(ctx context.Context, c *container) *api.Container {
	state, tally := c.snapshot(), s.hub.Tally(c.id)
	out := &api.Container{
		Id:  c.id,
		Pid: uint32(state.pid),
		Init: &api.Init{
			Injected: state.decision.Injected,
			Reason:   string(state.decision.Reason),
			Detail:   sentence(state.decision.Detail),
		},
		Settings: &api.Settings{
			Disabled:   c.settings.Disabled,
			LeftAlone:  sentence(c.settings.LeftAlone),
			Init:       string(c.settings.Init),
			Signals:    string(c.settings.Signals),
			Collect:    string(c.settings.Collect),
			Grace:      durationpb.New(c.settings.Grace),
			MaxZombies: uint32(c.settings.MaxZombies),
		},
		ConfigError:       sentence(c.configError),
		ReapedByInit:      tally.ReapedByInit,
		ReapedByShim:      tally.ReapedByShim,
		Collected:         tally.Collected,
		CollectedFailures: tally.CollectedFailures,
		CollectedOn:       countsOf(tally.CollectedOn),
		RecentExits:       exitsOf(tally.Recent),
		CensusError:       sentence(state.watchError),
	}
	if tally.LastCollected.By != "" {
		out.LastCollected = exitOf(tally.LastCollected)
	}
	if !state.isWatched() {
		return out
	}
	if found, err := state.watcher.Report(ctx); err == nil {
		out.Census = censusOf(found.Summary())
	} else if !errors.Is(err, watch.ErrStopped) {
		out.CensusError = sentence(err.Error())
	}
	return out
}

// Collect collects a container's zombies now.
func (s statusService) Collect(ctx context.Context, r *api.CollectRequest) (response *api.CollectResponse, err error) {
	err = guarded("api-collect", func() error {
		c, err := s.find(r.GetContainerId())
		if err != nil {
			return err
		}
		state := c.snapshot()
		switch {
		case c.configError != "":
			return status.Error(codes.FailedPrecondition, "the node's config was broken when the container was created: "+sentence(c.configError))
		case c.settings.Disabled:
			return status.Error(codes.FailedPrecondition, "the node's config disables reapshim for this container")
		case c.sandbox:
			return status.Error(codes.FailedPrecondition, "a pod's sandbox reaps by itself")
		case state.watchError != "":
			return status.Error(codes.FailedPrecondition, "the container is not watched: "+sentence(state.watchError))
		case !state.isWatched():
			response = &api.CollectResponse{} // what does not run holds no zombies
			return nil
		}
		outcomes, err := state.watcher.CollectNow(ctx, r.GetDryRun())
		if response = collectionOf(watch.Summarise(outcomes)); errors.Is(err, watch.ErrStopped) {
			return nil
		}
		return err
	})
	return response, err
}

// Exits streams until the client hangs up or the hub closes. A client that
// stops reading blocks only this goroutine and its own connection.
func (s statusService) Exits(ctx context.Context, r *api.ExitsRequest, stream api.Reaper_ExitsServer) error {
	return guarded("api-exits", func() error {
		feed, err := s.hub.Subscribe(r.GetReplay())
		if errors.Is(err, exits.ErrBusy) {
			return status.Error(codes.ResourceExhausted, err.Error())
		} else if err != nil {
			return status.Error(codes.Unavailable, err.Error())
		}
		defer s.hub.Unsubscribe(feed)

		var batch exits.Batch // the first is empty
		for err == nil {
			response := &api.ExitsResponse{Exits: exitsOf(batch.Records)}
			for _, sum := range batch.Summaries {
				response.Summaries = append(response.Summaries, &api.Summary{ContainerId: sum.ContainerID, By: string(sum.By), Count: sum.Count})
			}
			if err = stream.Send(response); err == nil {
				batch, err = feed.Next(ctx)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
}

// sentence also makes s valid UTF-8, without which protobuf refuses the answer.
func sentence(s string) string { return text.Clean(s, model.MaxSentence) }
