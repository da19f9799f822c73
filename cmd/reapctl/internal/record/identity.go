package record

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

// Identity names a container.
type Identity struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"` // containerd's
	Pod       Pod    `json:"pod,omitzero"`
	Name      string `json:"name,omitempty"`    // the container's name in its pod
	Sandbox   bool   `json:"sandbox,omitempty"` // it is the pod's pause container
	SandboxID string `json:"sandbox_id,omitempty"`
}

// Label returns the name that a person knows the container by.
func (i Identity) Label() string {
	switch {
	case i.Pod.Name == "":
		return i.ID
	case i.Sandbox || i.Name == "":
		return i.Pod.String()
	}
	return i.Pod.String() + "/" + i.Name
}
