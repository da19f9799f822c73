package shim

import (
	"strings"
	"testing"

	bootapi "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	"github.com/containerd/containerd/api/types/runc/options"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

func TestOldParams(t *testing.T) {
	args := strings.Fields("-namespace k8s.io -address /run/c.sock -publish-binary /bin/containerd -id pod -debug start")
	current, _ := proto.Marshal(&bootapi.BootstrapParams{InstanceID: "pod", Namespace: "k8s.io"})
	if params := oldParams(args, current); params != nil {
		t.Errorf("took a current daemon for an old one: %v", params)
	}
	if params := oldParams(args, nil); params.GetInstanceID() != "pod" || params.GetContainerdGrpcAddress() != "/run/c.sock" {
		t.Errorf("without options: %v", params)
	}

	wrapped, _ := anypb.New(&options.Options{ShimCgroup: "/shims"})
	old, _ := proto.Marshal(wrapped)
	params := oldParams(args, old)
	var runc options.Options
	if found, err := params.FindExtension(&runc); !found || err != nil || runc.ShimCgroup != "/shims" || params.LogLevel != bootapi.LogLevel_LOG_LEVEL_DEBUG {
		t.Errorf("with options: %v, %v", params, err)
	}
}
