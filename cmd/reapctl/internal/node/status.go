package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// Bundles returns the containers that args name, or without args all.
func (n Node) Bundles(args []string) ([]Bundle, error) {
	if err := CheckSight(); err != nil {
		return nil, err
	}
	d, err := FindDaemon(n.Address)
	if err != nil {
		return nil, err
	}
	tasks, err := d.Tasks()
	if err != nil {
		return nil, err
	}
	all, err := ListBundles(tasks, n.Namespace)
	if err == nil && len(all) == 0 && n.Namespace != "" {
		err = mistakenNamespace(tasks, n.Namespace)
	}
	if err != nil || len(args) == 0 {
		return all, err
	}
	wanted := map[string]bool{}
	for _, arg := range args {
		found, err := selectBundles(all, arg)
		if errors.Is(err, errNoMatch) && n.Namespace != "" {
			err = fmt.Errorf("%w in containerd's namespace %q; a pod is named as NAMESPACE/POD, without --namespace", err, n.Namespace)
		}
		if err != nil {
			return nil, exitcode.With(exitcode.NoMatch, err)
		}
		for _, b := range found {
			wanted[b.Dir] = true
		}
	}
	return slices.DeleteFunc(all, func(b Bundle) bool { return !wanted[b.Dir] }), nil
}

// mistakenNamespace returns an error if namespace, in which containerd has
// nothing, is that of some pod. An empty list would read as good news.
func mistakenNamespace(tasks, namespace string) error {
	all, _ := ListBundles(tasks, "")
	if !slices.ContainsFunc(all, func(b Bundle) bool { return b.Pod.Namespace == namespace }) {
		return nil
	}
	return exitcode.With(exitcode.NoMatch, fmt.Errorf(
		"--namespace is containerd's, and %q is a namespace of pods. Write %s/ for all of them; a pod is named as NAMESPACE/POD",
		namespace, text.Clean(namespace, model.MaxSentence)))
}

// Containers reads the containers that args name, or without args all.
func (n Node) Containers(ctx context.Context, args []string) ([]Container, error) {
	bundles, err := n.Bundles(args)
	if err != nil {
		return nil, err
	}
	containers := n.Read(ctx, bundles)
	return containers, context.Cause(ctx) // after Ctrl-C no watcher is to blame
}

// WithoutIdleSandboxes keeps a sandbox that has something to tell, or that is
// all there is of its pod.
func WithoutIdleSandboxes(containers []Container) []Container {
	inhabited := record.Inhabited(Targets(containers))
	return slices.DeleteFunc(containers, func(c Container) bool { return c.IdleSandbox(inhabited) })
}

// Status returns the containers that args name, the largest pile first. Without
// args it returns all, and the host's processes that hold zombies. It may return
// some records along with an error.
func (n Node) Status(ctx context.Context, args []string, idleSandboxes bool) (record.Status, error) {
	containers, err := n.Containers(ctx, args)
	if err != nil && (len(args) > 0 || !errors.Is(err, ErrNoDaemon)) {
		return record.Status{}, err
	}
	var host []record.HostProcess
	if len(args) == 0 {
		var hostErr error
		host, hostErr = n.hostProcesses(ctx)
		if err != nil && len(host) == 0 {
			return record.Status{}, err
		}
		err = cmp.Or(err, exitcode.With(exitcode.Incomplete, hostErr))
	}
	if !idleSandboxes {
		containers = WithoutIdleSandboxes(containers)
	}
	targets := Targets(containers)
	record.SortByZombies(targets)
	return record.NewDocument(targets, host), err
}

// rules returns what the node and the pods allow.
func (n Node) rules() *Rules {
	// A containerd that hangs must not hold up a
	const longest = 10 * time.Second
	d, _ := FindDaemon(n.Address) // without one there are no pods to ask about
	rules := &Rules{}
	rules.Load(settings.DefaultPath, d.Address, min(n.Timeout, longest))
	return rules
}
