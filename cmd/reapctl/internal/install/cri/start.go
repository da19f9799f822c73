package cri

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	containers "github.com/containerd/containerd/api/services/containers/v1"
	namespaces "github.com/containerd/containerd/api/services/namespaces/v1"
	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
)

const (
	// checkNamespace is containerd's namespace for StartShim, out of the
	// kubelet's sight. It exists only during a check.
	checkNamespace = "reapshim-check"
	// runcRefused begins the error of a shim that got as far as calling runc.
	runcRefused = "OCI runtime create failed"
)

// StartShim has containerd start the shim at path, and send it a request. That
// we can run the file ourselves proves less: fapolicyd, SELinux and a unit's own
// mounts may treat containerd differently.
//
// The request is for a container with no process and no root, which runc refuses
// before it creates anything. So the check needs no image, and runs nothing.
func StartShim(ctx context.Context, address, path string) error {
	conn, _, err := dial(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx = metadata.AppendToOutgoingContext(ctx, "containerd-namespace", checkNamespace)
	records := containers.NewContainersClient(conn)
	id := "check-" + rand.Text()
	defer removeChecks(ctx, records, namespaces.NewNamespacesClient(conn), id)

	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	_, err = records.Create(ctx, &containers.CreateContainerRequest{Container: &containers.Container{
		ID:      id,
		Runtime: &containers.Container_Runtime{Name: path},
		Spec:    &anypb.Any{TypeUrl: "types.containerd.io/opencontainers/runtime-spec/1/Spec", Value: []byte(`{"ociVersion": "1.0.2"}`)},
	}})
	if err != nil {
		return fmt.Errorf("creating a container to check the shim with: %s", status.Convert(err).Message())
	}
	_, err = tasks.NewTasksClient(conn).Create(ctx, &tasks.CreateTaskRequest{ContainerID: id})
	if message := status.Convert(err).Message(); !strings.Contains(message, runcRefused) {
		return fmt.Errorf("containerd cannot start the shim: %s", strings.TrimSpace(message))
	}
	return nil
}

// removeChecks removes the container with this id, those that killed runs have
// left, and the namespace unless another check is using it.
func removeChecks(ctx context.Context, records containers.ContainersClient, spaces namespaces.NamespacesClient, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
	defer cancel()
	list, _ := records.List(ctx, &containers.ListContainersRequest{})
	for _, c := range list.GetContainers() {
		if c.GetID() == id || time.Since(c.GetCreatedAt().AsTime()) > 2*askTimeout {
			_, _ = records.Delete(ctx, &containers.DeleteContainerRequest{ID: c.GetID()})
		}
	}
	_, _ = spaces.Delete(ctx, &namespaces.DeleteNamespaceRequest{Name: checkNamespace})
}
