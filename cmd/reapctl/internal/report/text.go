// Package report puts records into words, tables and JSON, for the node's commands
// and the cluster's alike. It reads nothing itself, and trusts no text in a record:
// a container chooses its names, and whoever has taken a node can send anything.
package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/text"
)

// Clean is for all that goes to a terminal: even a pod's name is only an
// annotation, which whoever creates a container may set to anything.
func Clean(s string) string { return text.Clean(s, 2*model.MaxSentence) }

// Row writes a row of a table to a tabwriter. A cell holds at most the longest name of a pod.
func Row(table io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(text.Clean(cell, 253), "-")
	}
	fmt.Fprintln(table, strings.Join(cells, "\t"))
}

// Count returns "1 zombie" or "2 zombies".
func Count[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	if strings.HasSuffix(noun, "child") {
		return fmt.Sprintf("%d %sren", n, noun)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// ShortID cuts a generated id as crictl does, and leaves a chosen name whole.
func ShortID(id string) string {
	const generated = 64
	const short = 13
	if len(id) == generated && strings.Trim(id, "0123456789abcdef") == "" {
		return id[:short]
	}
	return id
}

// JSON writes an indented document.
func JSON[Document any](out io.Writer, document Document) error {
	return writeJSON(out, document, "  ")
}

// Write writes a command's result: its document as JSON, or else its text.
func Write[Document any](out io.Writer, asJSON bool, document Document, words string) error {
	if asJSON {
		return JSON(out, document)
	}
	_, err := io.WriteString(out, words)
	return err
}

// writeJSON also escapes the characters that JSON allows and a terminal acts on.
func writeJSON[Value any](out io.Writer, value Value, indent string) error {
	var encoded, escaped bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || strconv.IsPrint(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	_, err := escaped.WriteTo(out)
	return err
}

// field writes a labelled paragraph, unless it is empty.
func field(out io.Writer, label, value string) {
	const width = 68
	label += ":"
	var line string
	flush := func() {
		fmt.Fprintf(out, "  %-9s %s\n", label, line)
		label = ""
		line = ""
	}
	for word := range strings.FieldsSeq(Clean(value)) {
		if line != "" && utf8.RuneCountInString(line+" "+word) > width {
			flush()
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	if line != "" {
		flush()
	}
}

// unwrapped writes labelled lines as they are, so that they can be pasted.
func unwrapped(out io.Writer, label string, lines ...string) {
	label += ":"
	for _, line := range lines {
		fmt.Fprintf(out, "  %-9s %s\n", label, Clean(line))
		label = ""
	}
}
