package record

import (
	"cmp"
	"strconv"
)

// Pod names a Kubernetes pod. It is zero for a container outside any.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid,omitempty"`
}

func (p Pod) String() string {
	if p.Name == "" {
		return ""
	}
	return p.Namespace + "/" + p.Name
}

// The engines.
const (
	Containerd = "containerd"
	Docker     = "docker"
	Nerdctl    = "nerdctl"
	Podman     = "podman"
	CRIO       = "cri-o"
)

// Identity names a container.
type Identity struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"` // containerd's, or else the engine's name
	Engine    string `json:"engine,omitempty"`
	UID       int    `json:"uid,omitempty"` // the user of a rootless engine
	Pod       Pod    `json:"pod,omitzero"`
	Name      string `json:"name,omitempty"`    // its name in its pod, or outside a pod its own
	Sandbox   bool   `json:"sandbox,omitempty"` // it is the pod's pause container
	SandboxID string `json:"sandbox_id,omitempty"`
}

// Label returns the name that a person knows the container by.
func (i Identity) Label() string {
	switch {
	case i.UID != 0:
		return cmp.Or(i.Name, i.ID) + "@" + strconv.Itoa(i.UID)
	case i.Pod.Name == "":
		return cmp.Or(i.Name, i.ID)
	case i.Sandbox || i.Name == "":
		return i.Pod.String()
	}
	return i.Pod.String() + "/" + i.Name
}
