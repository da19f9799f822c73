package plan

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"text/template/parse"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
)

// A template is not TOML until it is rendered, so what we add to one stands
// between two marks. They are actions and not plain comments, because a "{{-"
// next to a comment would join it with the line beyond.
const (
	beginMark = "# reapshim: begin."
	endMark   = "# reapshim: end."
	beginLine = `{{ "\n` + beginMark + ` reapctl install replaces these lines." }}` + "\n"
	endLine   = `{{ "` + endMark + `\n" }}` + "\n"

	createdTemplate = "{{/* Created by reapctl install. Your own lines may go below. */}}\n{{ template \"base\" . }}\n"
	// importNote follows the pattern that we add to the user's own imports.
	importNote = "{{/* added by reapctl install */}}"
)

var (
	baseCall      = regexp.MustCompile(`\{\{-?\s*template\s+"base"`)
	systemdCgroup = regexp.MustCompile(`SystemdCgroup = (true|false)`)
	importsStart  = regexp.MustCompile(`(?m)^\x{feff}?[ \t]*["']?[iI]mports["']?[ \t]*=[ \t]*\[`)
	ourImport     = regexp.MustCompile(`"[^"\n]*",` + regexp.QuoteMeta(importNote))
	namesHandler  = regexp.MustCompile(`(?m)^[ \t]*\[.*runtimes\.["']?reap["']?[ .\]]`)
	ourHeader     = regexp.MustCompile(`^\[plugins\."[^"]+"\.containerd(\]|\.default_runtime\b|\.runtimes\.reap(-default)?[.\]])`)
)

func block(lines string) string { return beginLine + lines + endLine }

func usesBase(text string) bool { return baseCall.MatchString(text) }

func hasOurs(text string) bool {
	return strings.Contains(text, beginMark) || ourImport.MatchString(text)
}

// checkTemplate catches the faults on which k3s panics at its start.
func checkTemplate(text string) error {
	tree := parse.New("template")
	tree.Mode = parse.SkipFuncCheck // k3s has functions of its own
	_, err := tree.Parse(text, "", "", map[string]*parse.Tree{})
	return err
}

// findBlock returns the lines from a begin mark to its end mark, or start -1.
func findBlock(text string) (start, end int, err error) {
	start = -1
	for line := range strings.Lines(text) {
		trimmed := strings.TrimSpace(line)
		switch {
		case start < 0 && strings.Contains(line, beginMark):
			start = end + len(line) - len(strings.TrimPrefix(line, "\ufeff"))
		case start >= 0 && strings.Contains(line, endMark):
			return start, end + len(line), nil
		case start >= 0 && strings.HasPrefix(trimmed, "[") && !ourHeader.MatchString(trimmed):
			return 0, 0, errors.New("the table " + trimmed + " stands between reapshim's marks: move it out")
		}
		end += len(line)
	}
	if start >= 0 {
		return 0, 0, errors.New("reapshim's begin mark has no end mark: remove its lines by hand")
	}
	return -1, 0, nil
}

// removeBlocks works on a template, and on the config rendered from it.
func removeBlocks(text string) (string, error) {
	for {
		start, end, err := findBlock(text)
		if err != nil || start < 0 {
			return text, err
		}
		text = tomltext.Cut(text, start, end)
	}
}

// keepIfSame leaves a block where it is, although the user has added lines
// beyond it, if it is the block that we want.
func keepIfSame(old, edited string) string {
	parts := func(text string) []string {
		start, end, err := findBlock(text)
		if err != nil || start < 0 {
			return []string{text}
		}
		rest := strings.Fields(text[:start] + text[end:])
		return slices.Concat(strings.Fields(text[start:end]), rest)
	}
	if slices.Equal(parts(old), parts(edited)) {
		return old
	}
	return edited
}

// addImport makes a template import pattern. rendered is what it gives today.
func addImport(text, pattern, rendered string) (string, error) {
	switch found := importsStart.FindAllStringIndex(text, -1); len(found) {
	case 1:
		at := found[0][1]
		return text[:at] + tomltext.Value(pattern) + "," + importNote + text[at:], nil
	case 0:
		// The base template's imports come later than ours, and win.
		tree, _ := tomltext.Decode(rendered)
		if imports := tree["imports"]; imports == nil || slices.Contains(tomltext.Strings(imports), pattern) {
			// containerd ignores the case of this key and TOML does not, so it
			// is no duplicate once a base template has imports of its own.
			return tomltext.Prepend(text, block("Imports = "+tomltext.Value([]string{pattern})+"\n")), nil
		}
	}
	return "", errors.New("cannot tell which of its lines sets imports")
}

func removeImport(text string) string { return ourImport.ReplaceAllString(text, "") }
