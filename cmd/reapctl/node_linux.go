package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/cli"
	"github.com/reapshim/reapshim/runtime/collect"
)

// serveAsHelper does not return if the collector has started us as its helper.
func serveAsHelper() {
	if len(os.Args) > 1 && os.Args[1] == collect.HelperArg {
		collect.HelperMain()
	}
}

// nodeRoot returns the commands that work on this machine.
func nodeRoot() *cobra.Command { return cli.Root() }
