package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

// NodeReady reports whether a node is Ready, and whether it is in the cluster at all.
func (c *Client) NodeReady(ctx context.Context, name string) (ready, exists bool, err error) {
	var node corev1.Node
	err = c.core.Get().Resource("nodes").Name(name).Do(ctx).Into(&node)
	if isGone(err) {
		return false, false, nil
	}
	if err != nil {
		return false, false, fmt.Errorf("read node %s: %w", name, err)
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			ready = condition.Status == corev1.ConditionTrue
		}
	}
	return ready, true, nil
}

// isGone reports whether the API server itself said that an object does not
// exist. A 404 from a proxy in front of it proves nothing.
func isGone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// LabelNode sets a node's label, or removes it if value is empty.
func (c *Client) LabelNode(ctx context.Context, name, key, value string) error {
	labels := map[string]*string{key: nil} // null removes it
	if value != "" {
		labels[key] = &value
	}
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"labels": labels}})
	if err != nil {
		return err
	}
	if err := c.core.Patch(types.MergePatchType).Resource("nodes").Name(name).Body(patch).Do(ctx).Error(); err != nil {
		return fmt.Errorf("label node %s: %w", name, err)
	}
	return nil
}
