package program

import (
	"syscall"

	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

// command is the workload, as runc would have passed it to execve.
type command struct{ argv, envp vector }

// exec becomes the workload, or fails as runc does. The shim has made sure
// that the command exists, so a failure here is rare.
func (c *command) exec(plan *wire.Plan) {
	if plan.Lent {
		setCapabilities(plan.Effective, plan.Permitted, plan.Inheritable, plan.Ambient)
	}
	file := path{bytes: make([]byte, longPath)}
	name := c.argv.at(0)
	var result int
	if indexByte(name, '/') < len(name) {
		file.add(name)
		result = execve(&file, c)
	} else {
		result = c.searchPath(name, &file)
	}

	message := path{bytes: make([]byte, longPath)}
	message.add("exec ")
	message.add(file.text())
	message.add(": ")
	describe(syscall.Errno(-result), &message)
	message.add("\n")
	printError(message.text())
	exit(255)
}

// searchPath execs the first executable file called name in PATH. Unlike
// execvp, and like runc, it has no default PATH and no fallback to a shell.
func (c *command) searchPath(name string, file *path) int {
	for dirs := c.envp.valueOf("PATH="); dirs != ""; {
		end := indexByte(dirs, ':')
		file.reset()
		if end > 0 {
			file.add(dirs[:end])
			file.add("/")
		}
		file.add(name)
		if exists(file) {
			if result := execve(file, c); result != -int(syscall.EACCES) {
				return result
			}
		}
		dirs = dirs[min(end+1, len(dirs)):]
	}
	file.reset()
	file.add(name)
	return -int(syscall.ENOENT)
}

func describe(errno syscall.Errno, message *path) {
	switch errno {
	case syscall.ENOENT:
		message.add("no such file or directory")
	case syscall.EACCES:
		message.add("permission denied")
	case syscall.EPERM:
		message.add("operation not permitted")
	case syscall.ENOEXEC:
		message.add("exec format error")
	case syscall.E2BIG:
		message.add("argument list too long")
	default:
		message.add("errno ")
		message.addNumber(int(errno))
	}
}
