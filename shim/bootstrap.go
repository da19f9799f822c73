package shim

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	bootapi "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	upstream "github.com/containerd/containerd/v2/pkg/shim"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// starter lets daemons older than containerd 2.3 start us. They pass flags and
// bare runtime options where upstream now wants BootstrapParams, and they read
// an address where it writes a BootstrapResult.
type starter struct {
	upstream.Shim
	oldDaemon bool
}

// translate replaces standard input with what upstream expects there.
func (s *starter) translate(args []string) error {
	const maxInput = 10 << 20 // as upstream
	input, err := io.ReadAll(io.LimitReader(os.Stdin, maxInput))
	if err != nil {
		return fmt.Errorf("read the start request: %w", err)
	}
	if params := oldParams(args, input); params != nil {
		s.oldDaemon = true
		if input, err = proto.Marshal(params); err != nil {
			return err
		}
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	os.Stdin = reader
	go func() { //nolint:gocritic // it runs no code of ours
		_, _ = writer.Write(input)
		_ = writer.Close()
	}()
	return nil
}

// oldParams returns the parameters that an old daemon's request stands for, or
// nil if the request is not one.
func oldParams(args []string, input []byte) *bootapi.BootstrapParams {
	params := &bootapi.BootstrapParams{
		ContainerdTtrpcAddress: os.Getenv("TTRPC_ADDRESS"),
		LogLevel:               bootapi.LogLevel_LOG_LEVEL_INFO,
	}
	flags := flag.NewFlagSet("start", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&params.InstanceID, "id", "", "")
	flags.StringVar(&params.Namespace, "namespace", "", "")
	flags.StringVar(&params.ContainerdGrpcAddress, "address", "", "")
	flags.String("publish-binary", "", "")
	debug := flags.Bool("debug", false, "")
	if flags.Parse(args) != nil || flags.Arg(0) != "start" {
		return nil
	}
	// Runtime options happen to decode as parameters too, with other values.
	var sent bootapi.BootstrapParams
	if proto.Unmarshal(input, &sent) == nil && sent.InstanceID == params.InstanceID && sent.Namespace == params.Namespace {
		return nil
	}
	if *debug {
		params.LogLevel = bootapi.LogLevel_LOG_LEVEL_DEBUG
	}
	if options := new(anypb.Any); len(input) > 0 && proto.Unmarshal(input, options) == nil {
		params.Extensions = []*bootapi.Extension{{Value: options}}
	}
	return params
}

// Start starts the pod's shim, or finds it running.
func (s *starter) Start(ctx context.Context, params *bootapi.BootstrapParams) (*bootapi.BootstrapResult, error) {
	result, err := s.Shim.Start(ctx, params)
	if err != nil || !s.oldDaemon {
		return result, err
	}
	// After a restart an old daemon finds its shims through this file.
	if err = os.WriteFile("address", []byte(result.Address), 0o644); err == nil {
		_, err = fmt.Print(result.Address)
	}
	// An empty result adds no byte to the output.
	return &bootapi.BootstrapResult{}, err
}
