package kube

import (
	"path"
	"regexp"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
)

// The cluster's readers may look at every namespace, and arguments hold passwords.
// So the read port sends no more of a command than its program and its script.

var (
	plainPath   = regexp.MustCompile(`^[\w./+-]+$`)
	interpreter = regexp.MustCompile(`^(python|pypy|node|nodejs|bun|deno|java|ruby|php|perl|lua|luajit|dotnet|sh|ash|bash|dash)[\d.]*$`)
	scriptFile  = regexp.MustCompile(`\.(py|[cm]?js|ts|jar|rb|php|pl|lua|dll|sh)$`)
	// noScript matches the options after which no script's file follows: they take
	// the code itself, a module joined to them, or standard input.
	noScript = regexp.MustCompile(`^-[a-zA-Z]{0,3}[ceEprs]$|^--(eval|print)|^-[a-zA-Z]{0,3}m.|^--?$`)
)

// programAndScript returns those words of a command line that are safe to show.
// It goes by words, because a program may rewrite its arguments into one.
func programAndScript(command string) []string {
	words := strings.Fields(command)
	if len(words) == 0 {
		return nil
	}
	program := strings.TrimSuffix(words[0], ":") // as in "nginx: master process"
	if !plainPath.MatchString(program) {
		return nil
	}
	if !interpreter.MatchString(path.Base(program)) {
		return []string{program}
	}
	// Only the interpreter's own options come before the script, so the first word
	// that is none is the last that we may look at.
	for i, word := range words[1:] {
		option := words[i]
		switch {
		case noScript.MatchString(word) && path.Base(program) != "java": // whose options are others
			return []string{program}
		case strings.HasPrefix(word, "-"):
		case !plainPath.MatchString(word):
			return []string{program}
		case option == "-m" || option == "-jar":
			return []string{program, option, word}
		// After an option, a path may be a part of its value.
		case scriptFile.MatchString(word), i == 0 && strings.Contains(word, "/"):
			return []string{program, word}
		default:
			return []string{program}
		}
	}
	return []string{program}
}

// withoutArguments returns a copy of a record that the cluster's readers may see.
func withoutArguments(t record.Target) record.Target {
	programs := map[int]record.Program{}
	for pid, p := range t.Programs {
		p.Command = strings.Join(programAndScript(p.Command), " ")
		programs[pid] = p
	}
	t.Programs = programs

	var probes []record.Probe
	for _, p := range t.Probes {
		p.Command = programAndScript(strings.Join(p.Command, " "))
		probes = append(probes, p)
	}
	t.Probes = probes
	return t
}
