// Command example prints the zombies in a container's pod, and then follows the
// exits there. As root:
//
//	go run ./shim/api/example /run/containerd/io.containerd.runtime.v2.task/NAMESPACE/ID
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/containerd/ttrpc"

	"github.com/reapshim/reapshim/shim/api"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: example BUNDLE")
		os.Exit(1)
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bundle string) error {
	address, err := api.Address(bundle)
	if err != nil {
		return err
	}
	client, err := api.Dial(ctx, address)
	if err != nil {
		return err
	}
	defer client.Close()

	status, err := client.Status(ctx, &api.StatusRequest{})
	if err != nil {
		return err
	}
	for _, c := range status.GetContainers() {
		fmt.Printf("%s holds %d zombies\n", c.GetId(), c.GetCensus().GetZombies())
	}

	stream, err := client.Exits(ctx, &api.ExitsRequest{Replay: true})
	if err != nil {
		return err
	}
	for {
		batch, err := stream.Recv()
		if errors.Is(err, io.EOF) || errors.Is(err, ttrpc.ErrClosed) {
			return nil // the pod is gone
		} else if err != nil {
			return err
		}
		for _, exit := range batch.GetExits() {
			fmt.Printf("the %s took status %d of %s\n", exit.GetBy(), exit.GetStatus(), exit.GetName())
		}
		for _, summary := range batch.GetSummaries() {
			fmt.Printf("the %s took %d more\n", summary.GetBy(), summary.GetCount())
		}
	}
}
