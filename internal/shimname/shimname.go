// Package shimname holds the file names by which containerd starts our shim.
package shimname

const (
	// Binary is the program. A container that reaches it has asked for reapshim.
	Binary = "containerd-shim-reap-v2"
	// Default is a link to Binary, for a node's default handler. Started by this
	// name, the shim gives its init only to containers whose settings ask for it.
	Default = "containerd-shim-reap-default-v2"
)
