//go:build !linux

package main

import (
	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/kube"
)

// nodeRoot returns the cluster commands, because only Linux can be a node.
func nodeRoot() *cobra.Command { return kube.Root(false) }

// serveAsHelper does nothing, because only Linux has the collector.
func serveAsHelper() {}
