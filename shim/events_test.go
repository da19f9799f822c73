package shim

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	eventtypes "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/events"
)

type topics []string

func (p *topics) Close() error { return nil }

func (p *topics) Publish(_ context.Context, topic string, _ events.Event) error {
	*p = append(*p, topic)
	return nil
}

func TestFilterDropsOnlyTheAttemptThatWasDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var published topics
		filter := &eventFilter{Publisher: &published, exited: func(string, uint32) {}}
		settle := filter.hold("c")
		go func() {
			_ = filter.Publish(t.Context(), "first create", &eventtypes.TaskCreate{ContainerID: "c", Pid: 10})
			_ = filter.Publish(t.Context(), "another's exit", &eventtypes.TaskExit{ContainerID: "d", Pid: 10})
			_ = filter.Publish(t.Context(), "first delete", &eventtypes.TaskDelete{ContainerID: "c", Pid: 10})
			_ = filter.Publish(t.Context(), "second create", &eventtypes.TaskCreate{ContainerID: "c", Pid: 11})
			_ = filter.Publish(t.Context(), "first exit", &eventtypes.TaskExit{ContainerID: "c", Pid: 10})
			_ = filter.Publish(t.Context(), "oom", &eventtypes.TaskOOM{ContainerID: "c"})
		}()
		if synctest.Wait(); len(published) > 0 {
			t.Fatalf("published %q before the verdict", published)
		}
		settle(10)
		settle(0)
		synctest.Wait()
		if want := (topics{"another's exit", "second create", "oom"}); !slices.Equal(published, want) {
			t.Errorf("published %q, want %q", published, want)
		}
		if len(filter.undecided)+len(filter.toDrop) > 0 {
			t.Errorf("the filter still holds %v and %v", filter.undecided, filter.toDrop)
		}
	})
}
