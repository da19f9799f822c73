package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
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

// names lists the nodes or the namespaces: all, or the one named.
func (c *Client) names(ctx context.Context, resource, only string) (names []string, err error) {
	pages := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		return c.metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).List(ctx, page)
	})
	var options metav1.ListOptions
	if only != "" {
		options.FieldSelector = "metadata.name=" + only
	}
	err = pages.EachListItem(ctx, options, func(object runtime.Object) error {
		if found, ok := object.(*metav1.PartialObjectMetadata); ok {
			names = append(names, found.Name)
		}
		return nil
	})
	return names, err
}

// findPod returns a target's pod. Without a namespace, its name must be unique.
func (c *Client) findPod(ctx context.Context, t target) (_ *corev1.Pod, err error) {
	var found []*corev1.Pod
	if t.namespace == "" {
		err = c.eachPod(ctx, "", metav1.ListOptions{FieldSelector: "metadata.name=" + t.pod}, func(pod *corev1.Pod) { found = append(found, pod) })
	} else {
		found = []*corev1.Pod{{}}
		err = c.core.Get().Namespace(t.namespace).Resource("pods").Name(t.pod).Do(ctx).Into(found[0])
	}
	switch {
	case apierrors.IsNotFound(err):
		return nil, noMatch("there is no pod %q in the namespace %q", t.pod, t.namespace)
	case err != nil:
		return nil, fmt.Errorf("look up the pod %q: %w", t.pod, err)
	case len(found) == 0:
		return nil, noMatch("there is no pod %q in any namespace", t.pod)
	case len(found) > 1:
		return nil, noMatch("%q is ambiguous: %d namespaces have such a pod, among them %s and %s", t.pod, len(found), found[0].Namespace, found[1].Namespace)
	}
	return found[0], nil
}

// placedOn selects the pods that have not ended: those of a node, or of any node.
func placedOn(node string) string {
	const notEnded = ",status.phase!=Succeeded,status.phase!=Failed"
	if node == "" {
		return "spec.nodeName!=" + notEnded
	}
	return "spec.nodeName=" + node + notEnded
}

// hasStarted reports whether a pod may have processes. One is Pending while its
// init containers run.
func hasStarted(pod *corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodPending ||
		slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
			func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
}

func containerNames(pod *corev1.Pod) (names []string) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		names = append(names, c.Name)
	}
	for _, c := range pod.Spec.EphemeralContainers {
		names = append(names, c.Name)
	}
	return names
}
