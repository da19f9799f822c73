// Package readport is how the cluster commands read a node. The agent serves
// status and explain on its pod's loopback address, where no other pod can
// reach them: the only way in is a port-forward, which the API server
// authorises. Nothing that is served here changes anything.
//
// A laptop and a cluster are seldom of one release, so parameters and fields
// are only ever added.
package readport

import (
	"encoding/json"
	"net/url"
	"strings"
	"time"

	"github.com/reapshim/reapshim/internal/model"
)

// Flag is the agent's flag. The cluster commands look for it in the agent's pod.
const Flag = "read-port"

// MaxAnswer bounds what a node may send for one request, in bytes.
const MaxAnswer = 512 << 10

// MaxRows bounds the containers and host processes in a Status.
const MaxRows = 500

// Query asks for a Status, or for an explanation.
type Query struct {
	// Namespace, if set, leaves out the pods of the others.
	Namespace string
	// Targets are NAMESPACE/POD or NAMESPACE/POD/CONTAINER. Without any, a Status
	// has the containers that leak.
	Targets []string
	// Timeout, if set, is how long to wait for a shim.
	Timeout time.Duration
	// JSON chooses the format of an explanation.
	JSON bool
}

// The paths. The first answers with a Status, the second with a cluster.Output.
const (
	StatusPath  = "/v1/status"
	ExplainPath = "/v1/explain"
)

// URL returns the request for one of the paths.
func (q Query) URL(path string) string {
	values := url.Values{"target": q.Targets}
	if q.Namespace != "" {
		values.Set("namespace", q.Namespace)
	}
	if q.Timeout > 0 {
		values.Set("timeout", q.Timeout.String())
	}
	if q.JSON {
		values.Set("output", "json")
	}
	return path + "?" + values.Encode()
}

// Status is a part of what `reapctl status -o json` prints, the largest pile first.
type Status struct {
	Version    int               `json:"version"`
	Containers []json.RawMessage `json:"containers"`
	Host       []json.RawMessage `json:"host_processes,omitempty"`
	// Omitted counts what did not fit.
	Omitted int `json:"omitted,omitempty"`
}

// Container holds the fields of a Status's container, or of its host
// process, that a row shows.
type Container struct {
	ID, Name, State, Unit, Error string

	Pod     struct{ Namespace, Name string }
	Sandbox bool
	HostPID int `json:"host_pid"`

	Zombies       int
	Truncated     bool
	Parents       [1]Parent // the one that holds the most
	Pids          model.Pids
	PodPids       model.Pids `json:"pod_pids"`
	Totals        struct{ Collected uint64 }
	LastCollected struct{ Parent string } `json:"last_collected"`
}

// Parent is a process that holds zombies.
type Parent struct {
	Name string
	PID  int
}

// Leaks reports whether the container holds zombies, or would but for the collector.
func (c Container) Leaks() bool { return c.Zombies > 0 || c.Totals.Collected > 0 }

// Wants reports whether a container belongs in the answer to q. One that could
// not be read may leak too.
func (q Query) Wants(c Container) bool {
	for _, target := range q.Targets {
		if c.Is(target) {
			return true
		}
	}
	return len(q.Targets) == 0 && (q.Namespace == "" || q.Namespace == c.Pod.Namespace) && (c.Leaks() || c.Error != "")
}

// WantsHost reports whether processes outside any container belong in the answer to q.
func (q Query) WantsHost() bool { return q.Namespace == "" && len(q.Targets) == 0 }

// Is reports whether a target names the container or its pod.
func (c Container) Is(target string) bool {
	rest, ok := strings.CutPrefix(target, c.Pod.Namespace+"/"+c.Pod.Name)
	return ok && (rest == "" || rest == "/"+c.Name)
}
