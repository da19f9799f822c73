package node

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	containers "github.com/containerd/containerd/api/services/containers/v1"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

// This file asks containerd, or another CRI service, for the little that bundles do not tell.

// maxMessage is what the kubelet allows.
const maxMessage = 16 << 20

// podService returns our way to the CRI service that knows the container's pod.
func (b Bundle) podService() string { return b.view.socket(cmp.Or(b.cri, b.address)) }

// PodServices returns the addresses of the CRI services that know these containers' pods.
func PodServices(bundles []Bundle) []string {
	services := map[string]string{}
	for _, b := range bundles {
		if key := cmp.Or(b.cri, b.address); b.Pod.Name != "" && services[key] == "" {
			services[key] = b.podService()
		}
	}
	return slices.Sorted(maps.Values(services))
}

func askCRI(address string, call func(cri.RuntimeServiceClient) error) error {
	return ask(address, func(conn *grpc.ClientConn) error { return call(cri.NewRuntimeServiceClient(conn)) })
}

func ask(address string, call func(*grpc.ClientConn) error) error {
	conn, err := grpc.NewClient("unix://"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)))
	if err == nil {
		defer conn.Close()
		err = call(conn)
	}
	if err != nil {
		return fmt.Errorf("ask containerd at %s: %s", address, status.Convert(err).Message())
	}
	return nil
}

// podAnnotations returns reapshim's annotations of every pod, by the id of its
// sandbox. containerd copies them into a bundle only for a runtime handler that
// lists them in pod_annotations, and the stock handler does not.
func podAnnotations(ctx context.Context, address string) (map[string]map[string]string, error) {
	all := map[string]map[string]string{}
	return all, askCRI(address, func(client cri.RuntimeServiceClient) error {
		list, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
		for _, pod := range list.GetItems() {
			all[pod.Id] = onlyOurs(pod.Annotations)
		}
		return err
	})
}

// nerdctlLabels returns reapshim's labels of nerdctl's containers, by id.
func nerdctlLabels(ctx context.Context, address, namespace string) (map[string]map[string]string, error) {
	all := map[string]map[string]string{}
	return all, ask(address, func(conn *grpc.ClientConn) error {
		request := &containers.ListContainersRequest{Filters: []string{`labels."nerdctl/namespace"`}}
		list, err := containers.NewContainersClient(conn).List(namespaces.WithNamespace(ctx, namespace), request)
		for _, c := range list.GetContainers() {
			all[c.GetID()] = onlyOurs(c.GetLabels())
		}
		return err
	})
}

// failedInPod returns those of a pod's containers whose last run has failed. The text
// is raw.
func failedInPod(ctx context.Context, address, sandboxID string) (failed []record.Ended, err error) {
	err = askCRI(address, func(client cri.RuntimeServiceClient) error {
		list, err := client.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: sandboxID}})
		if err != nil {
			return err
		}
		last := map[string]*cri.Container{}
		for _, c := range list.GetContainers() {
			if name := c.GetMetadata().GetName(); c.CreatedAt > last[name].GetCreatedAt() {
				last[name] = c
			}
		}
		for _, name := range slices.Sorted(maps.Keys(last)) {
			if last[name].State != cri.ContainerState_CONTAINER_EXITED {
				continue
			}
			// The kubelet may have removed it meanwhile.
			answer, _ := client.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: last[name].Id})
			if s := answer.GetStatus(); s.GetExitCode() != 0 {
				failed = append(failed, record.Ended{Name: name, ExitCode: int(s.ExitCode), Reason: s.Reason, Message: s.Message})
			}
		}
		return nil
	})
	return failed, err
}
