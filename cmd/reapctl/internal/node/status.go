package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/settings"
	"github.com/reapshim/reapshim/runtime/text"
)

// Bundles returns the containers that args name, or without args all.
func (n Node) Bundles(ctx context.Context, args []string) ([]Bundle, error) {
	all, err := new(Finder).All(ctx, n.Timeout)
	if err != nil {
		return nil, err
	}
	return n.choose(all, args)
}

// List returns the containers of Address and Namespace, with a Finder that is kept.
func (n Node) List(ctx context.Context, finder *Finder) ([]Bundle, error) {
	all, err := finder.All(ctx, n.Timeout)
	if err != nil {
		return nil, err
	}
	return n.narrow(all)
}

// narrow returns the containers of Address and Namespace, in a new slice.
func (n Node) narrow(all []Bundle) ([]Bundle, error) {
	var bundles []Bundle
	address, err := filepath.Abs(strings.TrimPrefix(n.Address, "unix://"))
	if err != nil {
		return nil, fmt.Errorf("make --address absolute: %w", err)
	}
	matches := map[string]bool{"": false}
	for _, b := range all {
		if _, known := matches[b.address]; !known && n.Address != "" {
			matches[b.address] = samePath(b.address, address) || sameFile(b.view.path(b.address), address)
		}
		if n.Address == "" || matches[b.address] {
			bundles = append(bundles, b)
		}
	}
	if n.Address != "" && len(bundles) == 0 {
		return nil, checkAddress(address)
	}
	return slices.DeleteFunc(bundles, func(b Bundle) bool { return n.Namespace != "" && b.Namespace != n.Namespace }), nil
}

// checkAddress says why an empty list for that address must not read as good news.
func checkAddress(address string) error {
	if slices.Contains([]string{"docker.sock", "podman.sock", filepath.Base(criDockerdSocket)}, filepath.Base(address)) {
		return fmt.Errorf("%s is not containerd's socket: leave --address out, and every engine is found", address)
	}
	err := unix.Access(address, unix.W_OK)
	if errors.Is(err, fs.ErrNotExist) && unix.Access(inRoot(nodeRoot, address), unix.F_OK) == nil {
		return nil
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s: %w: run reapctl as root", address, err)
	case err != nil && !errors.Is(err, unix.EROFS):
		return fmt.Errorf("no containerd at %s: %w", address, err)
	}
	return nil
}

// choose narrows the node's containers to those that the flags and args name.
func (n Node) choose(everything []Bundle, args []string) ([]Bundle, error) {
	all, err := n.narrow(everything)
	if err == nil && len(all) == 0 && n.Namespace != "" {
		err = mistakenNamespace(everything, n.Namespace)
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
func mistakenNamespace(all []Bundle, namespace string) error {
	if !slices.ContainsFunc(all, func(b Bundle) bool { return b.Pod.Namespace == namespace }) {
		return nil
	}
	return exitcode.With(exitcode.NoMatch, fmt.Errorf(
		"--namespace is containerd's, and %q is a namespace of pods. Write %s/ for all of them; a pod is named as NAMESPACE/POD",
		namespace, text.Clean(namespace, model.MaxSentence)))
}

// Containers reads the containers that args name, or without args all.
func (n Node) Containers(ctx context.Context, args []string) ([]Container, error) {
	bundles, err := n.Bundles(ctx, args)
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
// args it returns all, and the other processes that hold zombies. It may return
// some records along with an error.
func (n Node) Status(ctx context.Context, args []string, idleSandboxes bool) (record.Status, error) {
	var finder Finder
	all, err := finder.All(ctx, n.Timeout)
	if err != nil {
		return record.Status{}, err
	}
	bundles, err := n.choose(all, args)
	if err != nil {
		return record.Status{}, err
	}
	// Half of a node's containers are sandboxes, and few of those will have a row.
	containers := n.read(ctx, bundles, func(b Bundle) bool { return !b.Sandbox })
	holders := unclaimed(finder.holders, containers)
	n.countSandboxes(ctx, containers, holders, idleSandboxes)
	if err := context.Cause(ctx); err != nil {
		return record.Status{}, err
	}
	var host []record.HostProcess
	if len(args) == 0 {
		host = n.hostProcesses(ctx, holders, all, containers)
	}
	if slices.ContainsFunc(host, func(p record.HostProcess) bool { return p.Error != "" }) {
		err = errors.New("some of the host's processes could not be read")
	}
	if !idleSandboxes {
		containers = WithoutIdleSandboxes(containers)
	}
	n.addEvidence(ctx, containers)
	targets := Targets(containers)
	record.SortByZombies(targets)
	return record.NewDocument(targets, host), exitcode.With(exitcode.Incomplete, err)
}

// countSandboxes takes the census of each sandbox that will have a row.
func (n Node) countSandboxes(ctx context.Context, containers []Container, holders map[int]string, idleToo bool) {
	inhabited := record.Inhabited(Targets(containers))
	var group sync.WaitGroup
	for i := range containers {
		c := &containers[i]
		if !c.Sandbox {
			continue
		}
		shown := idleToo || !c.IdleSandbox(inhabited)
		for pid, cgroups := range holders {
			shown = shown || c.Bundle.counts(pid, cgroups)
		}
		if shown {
			group.Go(func() { n.complete(ctx, c) })
		}
	}
	group.Wait()
}

// rules returns what the node and the pods allow.
func (n Node) rules() *Rules {
	// A containerd that hangs must not hold up a rescue for long.
	const longest = 10 * time.Second
	rules := &Rules{}
	rules.Load(settings.DefaultPath, min(n.Timeout, longest))
	return rules
}
