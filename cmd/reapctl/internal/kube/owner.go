package kube

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// makes says through which of those a built-in kind owns its pods.
var makes = map[string]string{"Deployment": "ReplicaSet", "CronJob": "Job"}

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
	second, _ := o.above(ctx, namespace, first)
	return cmp.Or(second, first), err
}

// ofPod is like of, for a pod that has been read.
func (o *owners) ofPod(ctx context.Context, pod *corev1.Pod) owner {
	first := controller(pod)
	second, _ := o.above(ctx, pod.Namespace, first)
	return cmp.Or(second, first)
}

// above returns the owner of a pod's owner, if that has one.
func (o *owners) above(ctx context.Context, namespace string, first owner) (owner, error) {
	resource, ok := madeByOthers[first.Kind]
	if !ok || !isName(first.Name) {
		return owner{}, nil
	}
	return o.controllerOf(ctx, objectName{resource, namespace, first.Name})
}

// ofKind returns for each pod the name of its owner of a kind, or "". It goes by
// the pods' references, so it needs no right to read a Deployment or its like.
func (o *owners) ofKind(ctx context.Context, pods []*corev1.Pod, kind string) ([]string, error) {
	const atOnce = 16
	names := make([]string, len(pods))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, pod := range pods {
		first := controller(pod)
		if strings.EqualFold(first.Kind, kind) {
			names[i] = first.Name
			continue
		}
		if _, builtIn := ownerKinds[kind]; builtIn && makes[kind] != first.Kind {
			continue
		}
		group.Go(func() error {
			second, err := o.above(ctx, pod.Namespace, first)
			if strings.EqualFold(second.Kind, kind) {
				names[i] = second.Name
			}
			if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
	}
	return names, group.Wait()
}

// filter returns the pods that belong to an owner.
func (o *owners) filter(ctx context.Context, pods []*corev1.Pod, wanted owner) (owned []*corev1.Pod, _ error) {
	names, err := o.ofKind(ctx, pods, wanted.Kind)
	for i, pod := range pods {
		if names[i] == wanted.Name {
			owned = append(owned, pod)
		}
	}
	return owned, err
}

func controller(object metav1.Object) owner {
	if reference := metav1.GetControllerOf(object); reference != nil {
		return owner{reference.Kind, reference.Name}
	}
	return owner{}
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
			return controller(found), nil
		})
		o.known[object] = read
	}
	o.mu.Unlock()
	return read()
}
