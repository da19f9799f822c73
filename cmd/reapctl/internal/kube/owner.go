package kube

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// placement is what only the API server can say of a container. It is part of the
// JSON output.
type placement struct {
	Node  string `json:"node"`
	Owner owner  `json:"owner,omitzero"`
}

// owner is what an operator edits to change a pod. That of a static pod is its Node.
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

// madeByOthers are the kinds that a Deployment or a CronJob makes.
var madeByOthers = map[string]schema.GroupVersionResource{
	"ReplicaSet": {Group: "apps", Version: "v1", Resource: "replicasets"},
	"Job":        {Group: "batch", Version: "v1", Resource: "jobs"},
}

type objectName struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

// owners looks up who owns pods, and reads each object once.
type owners struct {
	client *Client
	mu     sync.Mutex
	known  map[objectName]func() (owner, error)
}

func newOwners(client *Client) *owners {
	return &owners{client: client, known: map[objectName]func() (owner, error){}}
}

// of returns as much as the caller's rights show: a ReplicaSet, if its
// Deployment cannot be learnt.
func (o *owners) of(ctx context.Context, namespace, pod string) (owner, error) {
	if !isName(namespace) || !isName(pod) {
		return owner{}, nil
	}
	first, err := o.controllerOf(ctx, objectName{corev1.SchemeGroupVersion.WithResource("pods"), namespace, pod})
	resource, ok := madeByOthers[first.Kind]
	if !ok || !isName(first.Name) {
		return first, err
	}
	if second, _ := o.controllerOf(ctx, objectName{resource, namespace, first.Name}); second.Kind != "" {
		return second, nil
	}
	return first, nil
}

func (o *owners) controllerOf(ctx context.Context, object objectName) (owner, error) {
	o.mu.Lock()
	read := o.known[object]
	if read == nil {
		read = sync.OnceValues(func() (owner, error) {
			found, err := o.client.metadata.Resource(object.resource).Namespace(object.namespace).Get(ctx, object.name, metav1.GetOptions{})
			if err != nil {
				return owner{}, err
			}
			if controller := metav1.GetControllerOf(found); controller != nil {
				return owner{controller.Kind, controller.Name}, nil
			}
			return owner{}, nil
		})
		o.known[object] = read
	}
	o.mu.Unlock()
	return read()
}
