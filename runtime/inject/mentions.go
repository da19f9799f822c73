package inject

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/runtime/settings"
)

// Some programs break behind another init. Wrongly leaving our init out costs
// little, because the collector still works. So this search does not work out
// what a script runs: a mention of such a program is enough to leave the init out.

// pid1Program is a kind of program that is better off as PID 1.
type pid1Program struct {
	names []string
	why   string
}

var (
	inits = pid1Program{why: "which is an init", names: []string{
		"init", "linuxrc", "systemd", "openrc-init", "runit", "runit-init", "runsvdir", "runsvdir-start",
		"my_init", "docker-init", "podman-init", "s6-svscan", "s6-linux-init", "s6-overlay-suexec",
		"tini", "dumb-init", "catatonit",
	}}
	adopters = pid1Program{why: "which counts on adopting orphans", names: []string{"virt-launcher", "virt-launcher-monitor"}}
	nodes    = pid1Program{why: "which outlives a SIGTERM that it does not handle only as PID 1", names: []string{"node", "nodejs", "bun", "bunx"}}
	jvms     = pid1Program{why: "which tools such as jcmd expect at PID 1", names: []string{"java", "jsvc"}}

	// These are often installed under the name of their download, such as
	// tini-static-amd64 or dumb-init_1.2.5_x86_64.
	downloadStems = []string{"tini", "dumb-init", "catatonit"}
	// These are also ordinary arguments, as in "git init" and "--cgroup-driver=systemd".
	// They count only as a path, as a command, or if they are installed.
	commonWords = []string{"init", "systemd", "node"}

	shells = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}
	// The word after one of these, or after a shell, is still a command.
	commandPrefixes = []string{"exec", "then", "else", "do", "which", "command", "busybox", "env", "nice", "nohup", "setpriv", "unshare"}
)

// The search reads files that the image controls, so its work is bounded.
const (
	maxScript   = 64 << 10
	maxScripts  = 12
	maxLookups  = 200
	maxVariable = 256
)

// mention is a program that the search has found. Its name is from our lists.
type mention struct{ name, why string }

// mentionIn returns the first of names that is one of programs, or nil.
func mentionIn(programs []pid1Program, names ...string) *mention {
	for _, name := range names {
		for _, stem := range downloadStems {
			if suffix, ok := strings.CutPrefix(name, stem); ok && strings.IndexAny(suffix, "-_.") == 0 {
				name = stem
			}
		}
		for _, program := range programs {
			if slices.Contains(program.names, name) {
				return &mention{name, program.why}
			}
		}
	}
	return nil
}

// mayNeedPID1 returns the decision to leave PID 1 to argv, if anything suggests it.
func (c container) mayNeedPID1(argv []string, s settings.Settings) (Decision, bool) {
	if _, f, err := c.lookPath(argv[0]); err == nil {
		if m := mentionIn([]pid1Program{inits}, f.names...); m != nil {
			return Leave(HasInit, "its command is an init: "+m.name), true
		}
	}
	search := mentionSearch{container: c, programs: []pid1Program{inits, adopters}, followed: map[string]bool{}}
	// Only our init can give what signals=all asks for, and these do run behind it.
	if s.Signals != settings.SignalsAll {
		search.programs = append(search.programs, nodes, jvms)
	}
	m := search.inFile(argv[0], false)
	if m == nil {
		m = search.inText(strings.Join(argv, " "), true)
	}
	if m == nil {
		return Decision{}, false
	}
	return Leave(MayNeedPID1, fmt.Sprintf("its arguments or its entrypoint name %s, %s", m.name, m.why)), true
}

// mentionSearch reads a command line, and the scripts that it leads to.
type mentionSearch struct {
	container
	programs         []pid1Program
	followed         map[string]bool
	lookups, scripts int
}

// inText searches a script, or with isArgv a command line. It looks into every
// file that a command line names. From a script it follows only the files that
// may end up as PID 1: what follows exec, and other shell scripts.
func (s *mentionSearch) inText(text string, isArgv bool) *mention {
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(text[:min(len(text), maxScript)])) {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		for command := range strings.FieldsFuncSeq(os.Expand(line, s.variable), oneOf(";&|(){}`")) {
			if m := s.inCommand(strings.Fields(command), isArgv); m != nil {
				return m
			}
		}
	}
	return nil
}

func (s *mentionSearch) inCommand(words []string, follow bool) *mention {
	isCommand := true
	afterShell := false
	for _, word := range words {
		word = strings.Join(strings.FieldsFunc(word, oneOf(`"'\`)), "")
		for part := range strings.FieldsFuncSeq(word, oneOf("=:,[]<>")) {
			_, name := path.Split(part)
			if m := mentionIn(s.programs, name); m != nil && (isCommand || !slices.Contains(commonWords, part) || s.isInstalled(part)) {
				return m
			}
		}
		if strings.HasPrefix(word, "-") || strings.Contains(word, "=") && !strings.HasSuffix(word, ".sh") {
			continue
		}
		word = word[strings.LastIndexByte(word, '=')+1:]
		if isScript := strings.HasSuffix(word, ".sh"); follow || isScript {
			if m := s.inFile(word, afterShell || isScript); m != nil {
				return m
			}
		}
		isShell := slices.Contains(shells, path.Base(word))
		isCommand = isShell || slices.Contains(commandPrefixes, path.Base(word))
		afterShell = afterShell || isShell
		follow = follow || word == "exec"
	}
	return nil
}

// inFile searches the links that lead to a file, and its text if it is a script.
func (s *mentionSearch) inFile(name string, isScript bool) *mention {
	if s.followed[name] || s.lookups >= maxLookups {
		return nil
	}
	s.followed[name] = true
	s.lookups++
	found, f, err := s.lookPath(name)
	if err != nil && isScript { // a shell needs neither PATH nor an execute bit
		found = name
		f, err = s.read(name, headSize)
	}
	if err != nil {
		return nil
	}
	if m := mentionIn(s.programs, f.names[min(1, len(f.names)):]...); m != nil {
		return m
	}
	isBinary := slices.Contains(f.head, 0)
	isScript = shebang(f.head) != nil || isScript && !isBinary
	if !isScript || s.scripts >= maxScripts {
		return nil
	}
	s.scripts++
	if f, err = s.read(found, maxScript); err != nil {
		return nil
	}
	if m := s.inText(strings.Join(shebang(f.head), " "), true); m != nil {
		return m
	}
	return s.inText(string(f.head), false)
}

// isInstalled reports whether PATH has a program of that name. busybox is in
// many images, and has an init whether or not they use it.
func (s *mentionSearch) isInstalled(name string) bool {
	s.lookups++
	if s.lookups > maxLookups {
		return false
	}
	_, f, err := s.lookPath(name)
	return err == nil && !slices.Contains(f.names, "busybox")
}

// variable expands NAME, and NAME:-default to both the value and the default.
func (s *mentionSearch) variable(reference string) string {
	name := reference
	fallback := ""
	if end := strings.IndexAny(reference, ":-=+"); end >= 0 {
		name = reference[:end]
		fallback = " " + strings.TrimLeft(reference[end:], ":-=+")
	}
	value := s.getenv(name)
	return value[:min(len(value), maxVariable)] + fallback
}

func oneOf(characters string) func(rune) bool {
	return func(r rune) bool { return strings.ContainsRune(characters, r) }
}
