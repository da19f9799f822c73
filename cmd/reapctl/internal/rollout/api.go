package rollout

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cluster"
)

// readyLabel marks the nodes that have the handler. The RuntimeClass selects it.
const readyLabel = "reapshim/ready"

const mergePatch = "application/merge-patch+json"

// api is what a rollout asks of Kubernetes.
type api interface {
	lease(ctx context.Context) (lease, error)
	// setHolder fails if the lease has changed since it was read.
	setHolder(ctx context.Context, seen lease, holder string) error
	node(ctx context.Context, name string) (ready, exists bool, err error)
	setLabel(ctx context.Context, node string, on bool) error
}

type lease struct {
	holder  string
	version string
}

type apiServer struct {
	client    *cluster.Client
	leasePath string
}

func newAPIServer(client *cluster.Client, namespace, lease string) apiServer {
	return apiServer{client, "/apis/coordination.k8s.io/v1/namespaces/" + url.PathEscape(namespace) + "/leases/" + url.PathEscape(lease)}
}

type leaseObject struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Spec struct {
		HolderIdentity string `json:"holderIdentity"`
	} `json:"spec"`
}

func (a apiServer) lease(ctx context.Context) (lease, error) {
	var object leaseObject
	if err := a.client.Do(ctx, http.MethodGet, a.leasePath, "", nil, &object); err != nil {
		return lease{}, fmt.Errorf("reading the lease: %w", err)
	}
	return lease{holder: object.Spec.HolderIdentity, version: object.Metadata.ResourceVersion}, nil
}

func (a apiServer) setHolder(ctx context.Context, seen lease, holder string) error {
	var patch leaseObject
	patch.Metadata.ResourceVersion = seen.version
	patch.Spec.HolderIdentity = holder
	if err := a.client.Do(ctx, http.MethodPatch, a.leasePath, mergePatch, patch, nil); err != nil {
		return fmt.Errorf("changing the lease: %w", err)
	}
	return nil
}

func nodePath(name string) string { return "/api/v1/nodes/" + url.PathEscape(name) }

func (a apiServer) node(ctx context.Context, name string) (ready, exists bool, err error) {
	var object struct {
		Status struct {
			Conditions []struct{ Type, Status string }
		}
	}
	err = a.client.Do(ctx, http.MethodGet, nodePath(name), "", nil, &object)
	// The reason tells the API server's own answer from a proxy's 404.
	if refusal, ok := errors.AsType[*cluster.StatusError](err); ok && refusal.Reason == "NotFound" {
		return false, false, nil
	}
	if err != nil {
		return false, false, fmt.Errorf("reading node %s: %w", name, err)
	}
	for _, condition := range object.Status.Conditions {
		if condition.Type == "Ready" {
			ready = condition.Status == "True"
		}
	}
	return ready, true, nil
}

func (a apiServer) setLabel(ctx context.Context, node string, on bool) error {
	var patch struct {
		Metadata struct {
			Labels map[string]*string `json:"labels"`
		} `json:"metadata"`
	}
	patch.Metadata.Labels = map[string]*string{readyLabel: nil} // null removes it
	if on {
		patch.Metadata.Labels[readyLabel] = new("true")
	}
	if err := a.client.Do(ctx, http.MethodPatch, nodePath(node), mergePatch, patch, nil); err != nil {
		return fmt.Errorf("labelling node %s: %w", node, err)
	}
	return nil
}
