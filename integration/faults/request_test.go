//go:build faults

package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"

	"github.com/reapshim/reapshim/integration/node"
)

// TestPanicInARequest covers the panics after which a request cannot be
// granted. That one request must fail, and nothing else.
func TestPanicInARequest(t *testing.T) {
	d := node.StartDaemon(t, node.Config{Shim: node.ShimPath(t, "faults")})
	exec := func(s *scene) error {
		ctx := s.subject.Context(s.t)
		spec, err := s.subject.Record.Spec(ctx)
		node.Must(s.t, err)
		process, err := s.subject.Task.Exec(ctx, "probe", spec.Process, cio.NullIO)
		if err == nil {
			_, err = process.Delete(ctx)
		}
		return err
	}
	checkpoint := func(s *scene) error {
		_, err := s.subject.Task.Checkpoint(s.subject.Context(s.t), client.WithCheckpointImagePath(s.t.TempDir()))
		return err
	}
	for name, request := range map[string]func(*scene) error{"Exec": exec, "Checkpoint": checkpoint} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, d, node.Ours)
			s.reach(running)
			got := s.conclude(func(s *scene) {
				node.WriteFile(t, filepath.Join(failpoints, name), "")
				err := request(s)
				node.Must(t, os.Remove(filepath.Join(failpoints, name)))
				if err == nil || !strings.Contains(err.Error(), "internal error in "+name) {
					t.Errorf("the request's error is %v, want the panic", err)
				}
				node.Must(t, request(s))
			}, nil)
			if want := undisturbed(running); !got.equal(want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}
