//go:build conformance

package conformance

import (
	"errors"
	"io"
	"net"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
)

// ownPIDProxy passes CRI calls on to the daemon at address, changed by ownPID,
// and returns its own socket.
func ownPIDProxy(t *testing.T, address string) string {
	daemon, err := grpc.NewClient("unix://"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	node.Must(t, err)
	t.Cleanup(func() { daemon.Close() })
	socket := filepath.Join(t.TempDir(), "cri.sock")
	listener, err := net.Listen("unix", socket)
	node.Must(t, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, caller grpc.ServerStream) error {
		return forward(caller, daemon)
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return socket
}

// forward serves one call. Every CRI call has a single request, and an Empty
// carries any message unchanged, as fields that it does not know.
func forward(caller grpc.ServerStream, daemon *grpc.ClientConn) error {
	method, _ := grpc.MethodFromServerStream(caller)
	var request proto.Message = &emptypb.Empty{}
	if method == cri.RuntimeService_CreateContainer_FullMethodName {
		request = &cri.CreateContainerRequest{}
	}
	if err := caller.RecvMsg(request); err != nil {
		return err
	}
	if create, ok := request.(*cri.CreateContainerRequest); ok {
		ownPID(create)
	}
	call, err := daemon.NewStream(caller.Context(), &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	if err := call.SendMsg(request); err != nil {
		return err
	}
	for {
		response := &emptypb.Empty{}
		if err := call.RecvMsg(response); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := caller.SendMsg(response); err != nil {
			return err
		}
	}
}

// ownPID gives a container a PID namespace of its own, as a kubelet does,
// unless the test has chosen its namespaces.
func ownPID(request *cri.CreateContainerRequest) {
	config := request.GetConfig()
	podMode := request.GetSandboxConfig().GetLinux().GetSecurityContext().GetNamespaceOptions().GetPid()
	if config == nil || config.GetLinux().GetSecurityContext().GetNamespaceOptions() != nil || podMode == cri.NamespaceMode_NODE {
		return
	}
	proto.Merge(config, &cri.ContainerConfig{Linux: &cri.LinuxContainerConfig{
		SecurityContext: &cri.LinuxContainerSecurityContext{
			NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER},
		},
	}})
}
