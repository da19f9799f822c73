package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
)

// eachPod lists pods page by page. An empty namespace stands for all.
func (c *Client) eachPod(ctx context.Context, namespace string, options metav1.ListOptions, visit func(*corev1.Pod)) error {
	pages := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		var pods corev1.PodList
		err := c.core.Get().Namespace(namespace).Resource("pods").VersionedParams(&page, c.parameters).Do(ctx).Into(&pods)
		return &pods, err
	})
	return pages.EachListItem(ctx, options, func(object runtime.Object) error {
		if pod, ok := object.(*corev1.Pod); ok {
			visit(pod)
		}
		return nil
	})
}

func (c *Client) nodeNames(ctx context.Context) (names []string, err error) {
	pages := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		return c.metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, page)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		if node, ok := object.(*metav1.PartialObjectMetadata); ok {
			names = append(names, node.Name)
		}
		return nil
	})
	return names, err
}

// locate returns the node of a target's pod, and fills in the target's namespace.
func (c *Client) locate(ctx context.Context, t *target) (node string, err error) {
	noMatch := func(format string, args ...any) (string, error) {
		return "", exitcode.With(exitcode.NoMatch, fmt.Errorf(format, args...))
	}
	var found []corev1.Pod
	if t.namespace == "" {
		err = c.eachPod(ctx, "", metav1.ListOptions{FieldSelector: "metadata.name=" + t.pod}, func(pod *corev1.Pod) { found = append(found, *pod) })
	} else {
		found = make([]corev1.Pod, 1)
		err = c.core.Get().Namespace(t.namespace).Resource("pods").Name(t.pod).Do(ctx).Into(&found[0])
	}
	switch {
	case apierrors.IsNotFound(err):
		return noMatch("there is no pod %q in the namespace %q", t.pod, t.namespace)
	case err != nil:
		return "", fmt.Errorf("look up the pod %q: %w", t.pod, err)
	case len(found) == 0:
		return noMatch("there is no pod %q in any namespace", t.pod)
	case len(found) > 1:
		return noMatch("%q is ambiguous: %d namespaces have such a pod, among them %s and %s", t.pod, len(found), found[0].Namespace, found[1].Namespace)
	case found[0].Spec.NodeName == "":
		return noMatch("the pod %q has not been given a node yet", t.pod)
	}
	t.namespace = found[0].Namespace
	return found[0].Spec.NodeName, nil
}
