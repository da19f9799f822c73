package settings

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// This file points at the line of a config file that is wrong.

// place is a key at the top of a file (table 0) or in its nth [[table]]. Without a
// key it is that table's header.
type place struct {
	table int
	key   string
}

// placedError is a mistake whose line can be looked up.
type placedError struct {
	place
	error
}

func (e placedError) Unwrap() error { return e.error }

// linesOf returns the line of each key and header of a file that is valid TOML.
func linesOf(data []byte) map[place]int {
	lines, table := map[place]int{}, 0
	var parser unstable.Parser
	for parser.Reset(withoutBOM(data)); parser.NextExpression(); {
		expression := parser.Expression()
		keys := expression.Key()
		keys.Next()
		at, line := place{table, string(keys.Node().Data)}, parser.Shape(keys.Node().Raw).Start.Line
		if expression.Kind == unstable.ArrayTable {
			table++
			lines[place{table: table}] = line
		}
		if expression.Kind != unstable.KeyValue {
			at.table = 0
		}
		if lines[at] == 0 {
			lines[at] = line
		}
	}
	return lines
}

func withoutBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

// withLine starts an error with its line, if that is known.
func withLine(data []byte, err error) error {
	if placed, ok := errors.AsType[placedError](err); ok {
		if line := linesOf(data)[placed.place]; line > 0 {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
	return err
}

var (
	bareValue = regexp.MustCompile(`^\s*([\w-]+)\s*=\s*([\w*?][^"'#=\[\]]*?)\s*(#.*)?$`)
	likeYAML  = regexp.MustCompile(`^\s*([\w-]+)\s*:\s`)
)

// explainSyntax words the mistakes that people make in place of the library,
// which says what it expected of a number or a keyword.
func explainSyntax(data []byte, err error) error {
	syntax, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	number, _ := syntax.Position()
	lines := strings.Split(string(withoutBOM(data)), "\n")
	line := strings.TrimSpace(lines[min(max(number, 1), len(lines))-1])
	switch bare := bareValue.FindStringSubmatch(line); {
	case strings.ContainsAny(line, "“”„‘’«»"):
		err = errors.New(`it has a curly quote: use straight ones, as in "never"`)
	case strings.Contains(line, "\u00a0"):
		err = errors.New("it has a no-break space, as text from a web page often does: type a plain one")
	case likeYAML.MatchString(line):
		err = errors.New(`this file is TOML, not YAML: write key = "value"`)
	case bare != nil && toml.Unmarshal([]byte(line), new(table)) != nil:
		if lower := strings.ToLower(bare[2]); lower == "true" || lower == "false" {
			err = fmt.Errorf("write it in small letters: %s = %s", bare[1], lower)
		} else {
			err = fmt.Errorf("put the value in quotes: %s = %s", bare[1], quote(bare[2]))
		}
	}
	return fmt.Errorf("line %d: %w", number, err)
}

// Namespaces and containers are named with small letters, digits and hyphens.
var (
	possiblePattern = regexp.MustCompile(`^(\[[^\]]*\]|[a-z0-9*?\\-])+$`)
	alternatives    = regexp.MustCompile(`[|;]`)
)

// Warnings returns what is allowed in the text of a config file, but is unlikely
// to do what its author meant. It returns none for a file that Parse refuses.
func Warnings(data []byte) (warnings []string) {
	c, err := Parse(data)
	if err != nil {
		return nil
	}
	lines, text := linesOf(data), strings.Split(string(data), "\n")
	last := 0
	for _, line := range lines {
		last = max(last, line)
	}
	for i, r := range c.rules {
		warn := func(key, format string, args ...any) {
			where := fmt.Sprintf("rule %d", i+1)
			if line := lines[place{i + 1, key}]; line > 0 {
				where = fmt.Sprintf("line %d", line)
			}
			warnings = append(warnings, where+": "+fmt.Sprintf(format, args...))
		}
		for j, key := range []string{"namespace", "container"} {
			for _, pattern := range [][]string{r.namespaces, r.containers}[j] {
				if !possiblePattern.MatchString(pattern) {
					warn(key, "%s = %s matches no %[1]s, so the rule does nothing there%[3]s", key, quote(pattern), suggestPattern(pattern))
				}
			}
		}
		for _, key := range append(keyNames(), "disabled", "report-only") {
			line := lines[place{i + 1, key}]
			setApart := line > 1 && strings.TrimSpace(text[line-2]) == ""
			if line > 0 && line == last && (setApart || key == "disabled" && isOn(r.disabled)) {
				warn(key, "%s is part of rule %d, not a setting of the whole node. For the node, move it above the first [[rule]]; for the rule, move it up to just below its [[rule]]", key, i+1)
			}
		}
	}
	return warnings
}

func suggestPattern(pattern string) string {
	parts := alternatives.Split(strings.NewReplacer(".*", "*", "_", "-").Replace(strings.ToLower(strings.Trim(pattern, "^$(){}"))), -1)
	if slices.ContainsFunc(parts, func(part string) bool { return !possiblePattern.MatchString(part) }) {
		return ": names have only small letters, digits and hyphens"
	}
	if len(parts) == 1 {
		return ": write " + quote(parts[0])
	}
	for i := range parts {
		parts[i] = quote(parts[i])
	}
	return ": write [" + strings.Join(parts, ", ") + "]"
}
