// Package reaper serves shim/api, for the shim and for the agent alike, and
// converts between its messages and the model.
package reaper

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/internal/version"
	"github.com/reapshim/reapshim/runtime/guard"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/watch"
	"github.com/reapshim/reapshim/shim/api"
	"github.com/reapshim/reapshim/shim/exits"
)

// maxAtOnce bounds the censuses of one request.
const maxAtOnce = 16

// Container is a container as its watcher knows it.
type Container struct {
	ID       string
	PID      int
	Init     model.InitDecision
	Settings settings.Settings
	// Origins says who has set each key of Settings, if that is known.
	Origins     map[string]string
	ConfigError string
	Refusal     *model.Skip

	// Watcher is nil unless the container runs and is watched.
	Watcher    *watch.Watcher
	WatchError string
	// CannotCollect, if not empty, is the answer to a request to collect.
	CannotCollect string
}

// Service implements api.ReaperService.
type Service struct {
	// Containers lists the containers. It must not wait for a container's runtime.
	Containers func(context.Context) []Container
	Hub        *exits.Hub
	// Census asks a watcher for its report: Report, or Glance for a caller that
	// asks again and again.
	Census func(*watch.Watcher, context.Context) (watch.Report, error)
}

// Guarded turns a handler's panic into an error. ttrpc does not recover panics, so
// one would end the process.
func Guarded(name string, handle func() error) (err error) {
	if panicked := guard.Do(name, func() { err = handle() }); panicked != nil {
		return status.Error(codes.Internal, panicked.Error())
	}
	return err
}

func (s Service) find(ctx context.Context, id string) (Container, error) {
	containers := s.Containers(ctx)
	i := slices.IndexFunc(containers, func(c Container) bool { return c.ID == id })
	if i < 0 {
		return Container{}, status.Errorf(codes.NotFound, "the shim has no container %q", sentence(id))
	}
	return containers[i], nil
}

// Status describes one container or all.
func (s Service) Status(ctx context.Context, r *api.StatusRequest) (*api.StatusResponse, error) {
	response := &api.StatusResponse{ShimVersion: version.String(), ShimPanics: guard.Panics()}
	return response, Guarded("api-status", func() error {
		if id := r.GetContainerId(); id != "" {
			c, err := s.find(ctx, id)
			if err == nil {
				response.Containers = []*api.Container{s.describe(ctx, c)}
			}
			return err
		}
		containers := s.Containers(ctx)
		response.Containers = make([]*api.Container, len(containers))
		// The census of one container can hang, and must not cost the answer about the others.
		if deadline, ok := ctx.Deadline(); ok {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
			defer cancel()
		}
		var group errgroup.Group
		group.SetLimit(maxAtOnce)
		for i, c := range containers {
			group.Go(func() error {
				return guard.Do("api-describe", func() { response.Containers[i] = s.describe(ctx, c) })
			})
		}
		return group.Wait()
	})
}

func (s Service) describe(ctx context.Context, c Container) *api.Container {
	tally := s.Hub.Tally(c.ID)
	out := &api.Container{
		Id:                c.ID,
		Pid:               uint32(c.PID),
		Init:              &api.Init{Injected: c.Init.Injected, Reason: string(c.Init.Reason), Detail: sentence(c.Init.Detail)},
		Settings:          encodeSettings(c.Settings),
		SettingOrigins:    c.Origins,
		ConfigError:       sentence(c.ConfigError),
		Refusal:           encodeSkip(c.Refusal),
		ReapedByInit:      tally.ReapedByInit,
		ReapedByShim:      tally.ReapedByShim,
		Collected:         tally.Collected,
		CollectedFailures: tally.CollectedFailures,
		CollectedOn:       encodeCounts(tally.CollectedOn),
		RecentExits:       encodeExits(tally.Recent),
		CensusError:       sentence(c.WatchError),
	}
	if tally.LastCollected.By != "" {
		out.LastCollected = encodeExit(tally.LastCollected)
	}
	if c.Watcher == nil {
		return out
	}
	if found, err := s.Census(c.Watcher, ctx); err == nil {
		out.Census = encodeCensus(found.Summary())
	} else if !errors.Is(err, watch.ErrStopped) {
		out.CensusError = sentence(err.Error())
	}
	return out
}

// Collect collects a container's zombies now.
func (s Service) Collect(ctx context.Context, r *api.CollectRequest) (response *api.CollectResponse, err error) {
	err = Guarded("api-collect", func() error {
		c, err := s.find(ctx, r.GetContainerId())
		switch {
		case err != nil:
			return err
		case c.CannotCollect != "":
			return status.Error(codes.FailedPrecondition, sentence(c.CannotCollect))
		case c.WatchError != "":
			return status.Error(codes.FailedPrecondition, "the container is not watched: "+sentence(c.WatchError))
		case c.Watcher == nil:
			response = &api.CollectResponse{} // what does not run holds no zombies
			return nil
		}
		collection, err := c.Watcher.Collect(ctx, r.GetDryRun())
		response = encodeCollection(collection)
		return err
	})
	return response, err
}

// Exits streams until the client hangs up or the hub closes. A client that
// stops reading blocks only this goroutine and its own connection.
func (s Service) Exits(ctx context.Context, r *api.ExitsRequest, stream api.Reaper_ExitsServer) error {
	return Guarded("api-exits", func() error {
		feed, err := s.Hub.Subscribe(r.GetReplay())
		if errors.Is(err, exits.ErrBusy) {
			return status.Error(codes.ResourceExhausted, err.Error())
		} else if err != nil {
			return status.Error(codes.Unavailable, err.Error())
		}
		defer s.Hub.Unsubscribe(feed)

		var batch exits.Batch // the first is empty
		for err == nil {
			response := &api.ExitsResponse{Exits: encodeExits(batch.Records)}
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
