package kube

import (
	"context"
	"encoding/json"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Lease is a Kubernetes Lease as it was read. Only its holder counts: it is never
// renewed and never expires, which is why client-go's leader election is not used.
type Lease struct {
	Namespace, Name string
	// Holder is empty if nobody holds it.
	Holder  string
	Version string
}

func (l Lease) at(request *rest.Request) *rest.Request {
	return request.AbsPath("/apis", coordinationv1.SchemeGroupVersion.String()).Namespace(l.Namespace).Resource("leases").Name(l.Name)
}

// Lease reads a Lease.
func (c *Client) Lease(ctx context.Context, namespace, name string) (Lease, error) {
	lease := Lease{Namespace: namespace, Name: name}
	var object coordinationv1.Lease
	if err := lease.at(c.core.Get()).Do(ctx).Into(&object); err != nil {
		return Lease{}, fmt.Errorf("read the lease: %w", err)
	}
	lease.Version = object.ResourceVersion
	if object.Spec.HolderIdentity != nil {
		lease.Holder = *object.Spec.HolderIdentity
	}
	return lease, nil
}

// SetHolder gives a Lease to holder, or to nobody if that is empty. It fails if
// the Lease has changed since it was seen.
func (c *Client) SetHolder(ctx context.Context, seen Lease, holder string) error {
	var change coordinationv1.Lease
	change.ResourceVersion = seen.Version
	change.Spec.HolderIdentity = &holder
	patch, err := json.Marshal(change)
	if err != nil {
		return err
	}
	if err := seen.at(c.core.Patch(types.MergePatchType)).Body(patch).Do(ctx).Error(); err != nil {
		return fmt.Errorf("change the lease: %w", err)
	}
	return nil
}
