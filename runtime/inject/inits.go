package inject

import (
	"path"
	"slices"
	"strings"
)

// Programs that want to be PID 1: they abort, warn or stop reaping otherwise.
var (
	initNames = []string{
		"init", "linuxrc", "systemd", "openrc-init", "runit", "runit-init", "runsvdir", "runsvdir-start",
		"my_init", "docker-init", "podman-init", "s6-svscan", "s6-linux-init", "s6-overlay-suexec",
	}
	// These are often installed under the name of their download, such as
	// tini-static-amd64 or dumb-init_1.2.5_x86_64.
	initStems = []string{"tini", "dumb-init", "catatonit"}
)

var shells = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}

// wrappers exec another command. The number is how many operands of their own
// come first.
var wrappers = map[string]int{
	"busybox": 0, "env": 0, "nice": 0, "ionice": 0, "nohup": 0, "stdbuf": 0, "setpriv": 0, "chpst": 0,
	"unshare": 0, "prlimit": 0, "fixuid": 0, "with-contenv": 0,
	"gosu": 1, "su-exec": 1, "chroot": 1, "setuidgid": 1, "s6-setuidgid": 1, "taskset": 1,
}

// The search is a guess at what the container will do, so it is kept small.
const (
	maxScript   = 64 << 10
	maxDepth    = 10
	maxCommands = 200
	maxScripts  = 12
)

func isInitName(name string) bool {
	return slices.Contains(initNames, name) || slices.ContainsFunc(initStems, func(stem string) bool {
		suffix, ok := strings.CutPrefix(name, stem)
		return ok && (suffix == "" || strings.IndexByte("-_.", suffix[0]) >= 0)
	})
}

// initSearch follows a command through links, shebangs, wrappers and the execs
// of shell scripts.
type initSearch struct {
	container
	commands, scripts int
}

// findInit returns the name of the init that argv is or may become, or "".
func (c container) findInit(argv []string) string {
	return (&initSearch{container: c}).command(argv, 0)
}

func (s *initSearch) command(argv []string, depth int) string {
	if s.commands++; len(argv) == 0 || depth > maxDepth || s.commands > maxCommands {
		return ""
	}
	name := path.Base(argv[0])
	if isInitName(name) {
		return name
	}
	found, f, err := s.lookPath(argv[0])
	if err == nil {
		if i := slices.IndexFunc(f.names, isInitName); i >= 0 {
			return f.names[i]
		}
		if interpreter := shebang(f.head); interpreter != nil {
			// The kernel passes one argument; env -S and execline split it.
			words := strings.Fields(strings.Join(interpreter, " "))
			return s.command(slices.Concat(words, []string{found}, argv[1:]), depth+1)
		}
	}
	if operands, ok := wrappers[name]; ok {
		return s.command(s.wrapped(argv[1:], operands), depth+1)
	}
	if slices.Contains(shells, name) {
		return s.shell(argv[1:], depth+1)
	}
	return ""
}

// wrapped returns the command in a wrapper's arguments: after its operands, the
// first word that is a program. That passes over the values of options.
func (s *initSearch) wrapped(args []string, operands int) []string {
	const maxOwnWords = 16
	for i, word := range args[:min(len(args), maxOwnWords)] {
		if strings.HasPrefix(word, "-") || strings.Contains(word, "=") {
			continue
		}
		if operands--; operands >= 0 {
			continue
		}
		if _, _, err := s.lookPath(word); err == nil || isInitName(path.Base(word)) || slices.Contains(shells, word) {
			return args[i:]
		}
	}
	return nil
}

func (s *initSearch) shell(args []string, depth int) string {
	inline := false
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		if flags := args[0]; !strings.HasPrefix(flags, "--") {
			inline = inline || strings.Contains(flags, "c")
			if strings.HasSuffix(flags, "o") && len(args) > 1 { // -o pipefail
				args = args[1:]
			}
		}
		args = args[1:]
	}
	if s.scripts++; len(args) == 0 || s.scripts > maxScripts {
		return ""
	}
	script, args := args[0], args[1:]
	if inline {
		script, args = script[:min(len(script), maxScript)], args[min(1, len(args)):] // the first is $0
	} else if f, err := s.read(script, maxScript); err == nil {
		script = string(f.head)
	} else {
		return ""
	}
	for _, argv := range execsOf(script, args, s.getenv, inline) {
		if name := s.command(argv, depth); name != "" {
			return name
		}
	}
	return ""
}
