package shim

import (
	"os"
	"path/filepath"
	"strconv"

	"github.com/reapshim/reapshim/internal/shimname"
)

// containerd tells a shim nothing of the handler that chose it, and any mark in
// the spec would be a change to the container. So the node's default handler
// starts the shim by a name of its own.

// defaultEnv carries that to the pod's shim, which upstream starts by the path
// that the link leads to.
const defaultEnv = "REAPSHIM_NODE_DEFAULT"

// noteName is for the process that containerd runs to start a pod's shim.
func noteName(path string) {
	_ = os.Setenv(defaultEnv, strconv.FormatBool(filepath.Base(path) == shimname.Default))
}

// isNodeDefault reports whether the pod runs under reapshim only because that is
// the node's default runtime.
func isNodeDefault() bool { return os.Getenv(defaultEnv) == "true" }
