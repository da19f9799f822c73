// Command containerd-shim-reap-v2 is a containerd shim that runs containers with
// runc and keeps their zombie processes from piling up.
package main

import "github.com/reapshim/reapshim/shim"

func main() { shim.Main() }
