// Package library is another module's, whose path begins like the program's.
package library

import "os/exec"

func Open() {
	exec.Command("true").Start() // 8 exec.Cmd.Start example.com/application.Open
}
