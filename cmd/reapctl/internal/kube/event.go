package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PodEvent is something to tell a pod's owner.
type PodEvent struct {
	Namespace, Pod string
	// UID is what kubectl describe finds events by. For a static pod it asks for
	// the kubelet's own, which is the one that CRI was given.
	UID string
	// Node is named as the event's source.
	Node            string
	Reason, Message string
	// GoodNews makes it a Normal event, and not a Warning.
	GoodNews bool
}

// PostEvent creates a new event each time, so that the agent needs no right to
// read or change events.
func (c *Client) PostEvent(ctx context.Context, e PodEvent) error {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: e.Pod + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: e.Namespace, Name: e.Pod, UID: types.UID(e.UID)},
		Type:           corev1.EventTypeWarning,
		Reason:         e.Reason,
		Message:        e.Message,
		Source:         corev1.EventSource{Component: "reapshim", Host: e.Node},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	if e.GoodNews {
		event.Type = corev1.EventTypeNormal
	}
	return c.core.Post().Namespace(e.Namespace).Resource("events").Body(event).Do(ctx).Error()
}
