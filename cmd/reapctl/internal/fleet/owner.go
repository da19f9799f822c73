package fleet

import (
	"context"
	"net/url"
	"sync"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
)

// owner is what an operator edits to change a pod. It is part of the JSON
// output. That of a static pod is its Node.
type owner struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func (o owner) String() string {
	if o.Kind == "" {
		return ""
	}
	return o.Kind + "/" + o.Name
}

func (o object) controller() owner {
	for _, reference := range o.Metadata.OwnerReferences {
		if reference.Controller {
			return owner{reference.Kind, reference.Name}
		}
	}
	return owner{}
}

// middlemen are the kinds that a Deployment or a CronJob makes.
var middlemen = map[string]struct{ group, resource string }{
	"ReplicaSet": {"apps", "replicasets"},
	"Job":        {"batch", "jobs"},
}

// owners looks up who owns pods, and reads each object once.
type owners struct {
	client *cluster.Client
	mu     sync.Mutex
	known  map[string]func() (owner, error) // by path
}

func newOwners(client *cluster.Client) *owners {
	return &owners{client: client, known: map[string]func() (owner, error){}}
}

// of returns as much as the caller's rights show: a ReplicaSet, if its
// Deployment cannot be learnt.
func (o *owners) of(ctx context.Context, namespace, pod string) (owner, error) {
	if !isName(namespace) || !isName(pod) {
		return owner{}, nil
	}
	first, err := o.controllerAt(ctx, podPath(namespace, pod))
	kind, ok := middlemen[first.Kind]
	if !ok || !isName(first.Name) {
		return first, err
	}
	path, _ := url.JoinPath("/apis", kind.group, "v1/namespaces", namespace, kind.resource, first.Name)
	if second, _ := o.controllerAt(ctx, path); second.Kind != "" {
		return second, nil
	}
	return first, nil
}

func (o *owners) controllerAt(ctx context.Context, path string) (owner, error) {
	o.mu.Lock()
	read := o.known[path]
	if read == nil {
		read = sync.OnceValues(func() (owner, error) {
			found, err := cluster.Get[object](ctx, o.client, path, cluster.Metadata)
			return found.controller(), err
		})
		o.known[path] = read
	}
	o.mu.Unlock()
	return read()
}
