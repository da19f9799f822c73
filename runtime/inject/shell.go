package inject

import (
	"slices"
	"strings"
)

// splitShell cuts a script into simple commands, and those into words without
// their quotes. It is no parser: it takes each line by itself, so that a stray
// quote in a here-document spoils only that line.
func splitShell(script string) (commands [][]string) {
	var words []string
	var word []byte
	var quote byte
	quoted := false // an empty word in quotes is still a word
	endWord := func() {
		if len(word) > 0 || quoted {
			words = append(words, string(word))
		}
		word, quoted = word[:0], false
	}
	endCommand := func() {
		if endWord(); len(words) > 0 {
			commands = append(commands, words)
		}
		words, quote = nil, 0
	}
	for line := range strings.SplitSeq(strings.NewReplacer("\\\r\n", "", "\\\n", "", "\r\n", "\n").Replace(script), "\n") {
	scan:
		for i := 0; i < len(line); i++ {
			switch c := line[i]; {
			case c == '\\' && quote != '\'' && i+1 < len(line):
				i++
				word = append(word, line[i])
			case quote != 0 && c == quote:
				quote = 0
			case quote != 0:
				word = append(word, c)
			case c == '\'' || c == '"':
				quote, quoted = c, true
			case c == '#' && len(word) == 0 && !quoted:
				break scan
			case c == ' ' || c == '\t':
				endWord()
			case c == '&' && i > 0 && (line[i-1] == '>' || line[i-1] == '<'):
				word = append(word, c) // 2>&1
			case strings.IndexByte(";&|()", c) >= 0:
				endCommand()
			default:
				word = append(word, c)
			}
		}
		endCommand()
	}
	return commands
}

// maxGuesses bounds how many values we keep for one variable or command.
const maxGuesses = 8

// shell holds all that a script's variables and arguments may be. We cannot tell
// which branches run, so an assignment adds to the possibilities.
type shell struct {
	getenv    func(string) string
	variables map[string][]string
	arguments [][]string
}

// execsOf returns the commands that script may replace itself with. Given with
// -c, as inline says, a shell also does that with its last command.
func execsOf(script string, arguments []string, getenv func(string) string, inline bool) (execs [][]string) {
	sh := shell{getenv, map[string][]string{}, [][]string{arguments}}
	commands := splitShell(script)
	for i, words := range commands {
		words = sh.skipPrefix(words)
		switch {
		case len(words) == 0 || len(execs) > maxGuesses*maxGuesses:
		case words[0] == "exec":
			execs = append(execs, sh.expand(skipExecOptions(words[1:]))...)
		case words[0] == "shift":
			for _, arguments := range sh.arguments {
				sh.arguments = guess(sh.arguments, arguments[min(1, len(arguments)):])
			}
		case len(words) > 2 && words[0] == "set" && words[1] == "--":
			for _, arguments := range sh.expand(words[2:]) {
				sh.arguments = guess(sh.arguments, arguments)
			}
		case inline && i == len(commands)-1:
			execs = append(execs, sh.expand(words)...)
		}
	}
	return execs
}

// guess adds a possibility. When there are too many the first stays, which is
// the one where no branch was taken.
func guess[T any](guesses []T, next T) []T {
	if len(guesses) >= maxGuesses {
		guesses = slices.Delete(slices.Clone(guesses), 1, 2)
	}
	return append(guesses, next)
}

// skipPrefix returns what follows a command's keywords and assignments, and
// notes the assignments.
func (sh *shell) skipPrefix(words []string) []string {
	keywords := []string{"then", "else", "do", "{", "export", "local", "readonly"}
	for ; len(words) > 0; words = words[1:] {
		if name, value, ok := strings.Cut(words[0], "="); ok {
			for _, value := range sh.values(value) {
				sh.variables[name] = guess(sh.variables[name], value)
			}
		} else if !slices.Contains(keywords, words[0]) {
			break
		}
	}
	return words
}

func skipExecOptions(words []string) []string {
	for len(words) > 0 && strings.HasPrefix(words[0], "-") {
		if words[0] == "-a" && len(words) > 1 {
			words = words[1:]
		}
		words = words[1:]
	}
	return words
}

// values returns what a word may stand for. It knows $NAME, ${NAME} and
// ${NAME:-default} as whole words.
func (sh *shell) values(word string) []string {
	name, ok := strings.CutPrefix(word, "$")
	if !ok || strings.Contains(name, "/") && !strings.HasSuffix(name, "}") {
		return []string{word}
	}
	name, fallback, _ := strings.Cut(strings.Trim(name, "{}"), ":-")
	if value := sh.getenv(name); value != "" {
		fallback = value
	}
	return append([]string{fallback}, sh.variables[name]...)
}

// expand returns the command lines that words may stand for, as far as their
// first words go.
func (sh *shell) expand(words []string) [][]string {
	const maxWords = 32
	lines := [][]string{nil}
	for _, word := range words[:min(len(words), maxWords)] {
		choices := [][]string{{word}}
		if slices.Contains([]string{"$@", "${@}", "$*", "${*}"}, word) {
			choices = sh.arguments
		} else if strings.HasPrefix(word, "$") {
			choices = nil
			for _, value := range sh.values(word) {
				choices = append(choices, strings.Fields(value[:min(len(value), 1024)]))
			}
		}
		var longer [][]string
		for _, line := range lines {
			for _, choice := range choices {
				longer = guess(longer, slices.Concat(line, choice[:min(len(choice), maxWords-len(line))]))
			}
		}
		lines = longer
	}
	return lines
}
