package qemu

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestRelay(t *testing.T) {
	for _, test := range []struct {
		name, from, output string
		status             int
		fails              bool
	}{
		{name: "status after the output", from: "a\nb\nEND 7\nlate\n", output: "a\nb\n", status: 7},
		{name: "no newline before it", from: "aEND 0\n", output: "a"},
		{name: "the guest died", from: "a\nb", output: "a\nb", fails: true},
		{name: "it died within the status", from: "END 1", fails: true},
	} {
		var output strings.Builder
		status, err := relay(&output, strings.NewReader(test.from), "END ")
		if output.String() != test.output || status != test.status || (err != nil) != test.fails {
			t.Errorf("%s: got %q, %d, %v", test.name, output.String(), status, err)
		}
	}
}

func TestQuoteKeepsWordsFromTheShell(t *testing.T) {
	words := []string{"", "two words", "it's", `"$HOME" \ *`, "a\nb", "-test.run=^A|B$"}
	out, err := exec.Command("sh", "-c", `printf '%s\0' `+quote(words...)).Output()
	if got := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"); err != nil || !slices.Equal(got, words) {
		t.Errorf("the shell saw %q (%v), want %q", got, err, words)
	}
}
