package agent

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
)

const (
	leakReason = "ZombieLeak"
	typoReason = "ReapshimIgnored"
	component  = "reapshim"
)

// event holds the fields of a core/v1 Event that we set.
type event struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		GenerateName string `json:"generateName"`
	} `json:"metadata"`
	InvolvedObject objectReference `json:"involvedObject"`
	Type           string          `json:"type"`
	Reason         string          `json:"reason"`
	Message        string          `json:"message"`
	Source         struct {
		Component string `json:"component"`
		Host      string `json:"host,omitempty"`
	} `json:"source"`
	FirstTimestamp time.Time `json:"firstTimestamp"`
	LastTimestamp  time.Time `json:"lastTimestamp"`
	Count          int       `json:"count"`
}

type objectReference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	// kubectl describe finds events by UID. For a static pod it asks for the
	// kubelet's own, which is the one that CRI was given.
	UID string `json:"uid,omitempty"`
}

// postWarning creates a new event each time, so that the agent needs no right
// to read or change anything.
func postWarning(ctx context.Context, client *cluster.Client, node string, w warning, now time.Time) error {
	pod := w.container.Pod
	now = now.UTC().Truncate(time.Second)
	e := event{
		APIVersion: "v1", Kind: "Event",
		InvolvedObject: objectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           "Warning", Reason: w.reason, Message: w.message,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	e.Metadata.GenerateName = pod.Name + "-"
	e.Source.Component, e.Source.Host = component, node
	return client.Do(ctx, http.MethodPost, "/api/v1/namespaces/"+url.PathEscape(pod.Namespace)+"/events", "", e, nil)
}
