// Package rollout is what the Helm chart runs on each node: the installer, and
// around it the agreement that only one node restarts at a time.
//
// It has two steps, in two init containers. That the second one starts at all
// shows that the kubelet and the restarted runtime can still run a container,
// which a Ready condition, up to a minute stale, does not.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
)

// readyLabel marks the nodes that have the handler. The RuntimeClass selects it.
const readyLabel = "reapshim/ready"

// api is what a rollout asks of a kube.Client.
type api interface {
	Lease(ctx context.Context, namespace, name string) (kube.Lease, error)
	SetHolder(ctx context.Context, seen kube.Lease, holder string) error
	NodeReady(ctx context.Context, name string) (ready, exists bool, err error)
	LabelNode(ctx context.Context, name, key, value string) error
}

// The first step leaves these files in the pod's own folder.
const (
	failedFile = "failed" // holds the installer's error
	labelFile  = "label"  // holds a labelChange
)

// doneFile is left by the second step, once the pod has no turn to pass on. After a
// reboot both steps run again, and the node's turn may then be that of a newer pod
// whose install has failed.
const doneFile = "done"

type labelChange string

const (
	addLabel    labelChange = "add"
	keepLabel   labelChange = "keep"
	removeLabel labelChange = "remove"
)

// installer is `reapctl install` or `reapctl uninstall`, with its flags.
type installer interface {
	// idle fails while another run is under way on the node.
	idle() error
	plan() (plan, error)
	run() error
}

// plan is the part of the installer's dry run that matters here.
type plan struct {
	Restart   bool     `json:"restart"`
	Remaining []string `json:"remaining"`
}

type rollout struct {
	node      string
	namespace string
	lease     string
	state     string

	api   api
	log   io.Writer
	pause time.Duration // between the first tries of a request
}

// labelAfter decides what becomes of the node's label. It stays for as long as
// the handler does, because a restarting kubelet ends every running pod whose
// node selector no longer matches, and the RuntimeClass gave ours that selector.
func labelAfter(action string, after plan) labelChange {
	switch {
	case action == "install" && after.Restart:
		return keepLabel // after --no-restart, containerd has yet to load the handler
	case action == "install":
		return addLabel
	case len(after.Remaining) > 0:
		return keepLabel
	default:
		return removeLabel
	}
}

// apply is the first step. action is install or uninstall.
func (r *rollout) apply(ctx context.Context, action string, installer installer) error {
	// The kubelet retries a failed container for ever, and each try would
	// restart the runtime twice: once to install and once to roll back.
	failure, err := os.ReadFile(filepath.Join(r.state, failedFile))
	if err == nil {
		return fmt.Errorf("not trying again until this pod is deleted, because the last try failed: %s", failure)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading how the last try went: %w", err)
	}

	// The pod that this one replaces may be in the middle of its own run.
	if err := r.poll(ctx, func() (string, error) { return "", installer.idle() }); err != nil {
		return err
	}

	// A node that has only rebooted, or that the installer refuses, stays out
	// of the queue.
	before, err := installer.plan()
	if err != nil {
		return err
	}
	if before.Restart {
		if err := os.RemoveAll(filepath.Join(r.state, doneFile)); err != nil {
			return err
		}
		if err := r.takeTurn(ctx); err != nil {
			return err
		}
	}

	// From here on a stopping pod is no reason to stop half-way.
	if err := installer.run(); err != nil {
		if before.Restart {
			err = fmt.Errorf("%w\nThis node keeps its turn, so that no other node restarts into the same fault", err)
			return errors.Join(err, os.WriteFile(filepath.Join(r.state, failedFile), []byte(err.Error()), 0o644))
		}
		return err
	}
	after, err := installer.plan()
	if err != nil {
		return err
	}
	if after.Restart {
		fmt.Fprintf(r.log, "The label %s stays as it is until containerd has loaded its new config. Restart containerd, then delete this pod.\n", readyLabel)
	}
	return os.WriteFile(filepath.Join(r.state, labelFile), []byte(labelAfter(action, after)), 0o644)
}

// finish is the second step.
func (r *rollout) finish(ctx context.Context) error {
	data, err := os.ReadFile(filepath.Join(r.state, labelFile))
	if err != nil {
		return fmt.Errorf("the first step left no result: %w", err)
	}
	change := labelChange(data)

	err = r.poll(ctx, func() (string, error) {
		ready, _, err := r.api.NodeReady(ctx, r.node)
		if err != nil || !ready {
			return "this node is not Ready", err
		}
		switch change {
		case addLabel:
			err = r.api.LabelNode(ctx, r.node, readyLabel, "true")
		case removeLabel:
			err = r.api.LabelNode(ctx, r.node, readyLabel, "")
		case keepLabel:
		}
		return "", err
	})
	if err != nil {
		return err
	}
	done := filepath.Join(r.state, doneFile)
	if _, err := os.Stat(done); err != nil {
		if err := r.passTurn(ctx); err != nil {
			return err
		}
		_ = os.WriteFile(done, nil, 0o644) // a full disk must not keep the agent from starting
	}
	fmt.Fprintf(r.log, "Node %s is done.\n", r.node)
	return nil
}
