package shim

import (
	"context"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"google.golang.org/protobuf/types/known/anypb"
)

// Stats gives the same reply as upstream. After the first request it reads cgroup
// files that it keeps open, which costs less than upstream's opening each again.
func (s *service) Stats(ctx context.Context, r *taskapi.StatsRequest) (*taskapi.StatsResponse, error) {
	var stats *anypb.Any
	s.with("stats", r.ID, func(c *container) {
		var err error
		if stats, err = c.stats.Read(); err != nil {
			c.logDebug(ctx, "containerd's code reads the cgroup this time", logFields{"error": err})
		}
	})
	if stats != nil {
		return &taskapi.StatsResponse{Stats: stats}, nil
	}
	response, err := s.TTRPCTaskService.Stats(ctx, r)
	if err == nil {
		s.with("stats-learn", r.ID, func(c *container) {
			if err := c.stats.Learn(response.Stats); err != nil {
				c.logDebug(ctx, "containerd's code goes on reading the cgroup", logFields{"error": err})
			}
			// Upstream's reply would show a loan as part of the pids limit.
			if ours, _ := c.stats.Read(); ours != nil {
				response.Stats = ours
			}
		})
	}
	return response, err
}
