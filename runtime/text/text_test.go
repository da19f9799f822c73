package text

import (
	"strconv"
	"testing"
	"unicode/utf8"
)

func TestClean(t *testing.T) {
	for _, c := range []struct {
		in   string
		max  int
		want string
	}{
		{"nginx: worker", 64, "nginx: worker"},
		{"größe", 64, "größe"},
		{"a\x1b[2Jb\n", 64, `a\x1b[2Jb\n`},
		{"\xff\u202e", 64, `\xff\u202e`},
		{"0123456789", 10, "0123456789"},
		{"0123456789x", 10, "0123456..."},
		{"ääää", 6, "ä..."},
		{"abc", 2, ".."},
		{"abc", 0, ""},
	} {
		if got := Clean(c.in, c.max); got != c.want {
			t.Errorf("Clean(%q, %d) = %q, want %q", c.in, c.max, got, c.want)
		}
	}
}

func checkClean(t *testing.T, in string, limit uint8) {
	t.Helper()
	got := Clean(in, int(limit))
	if len(got) > int(limit) || !utf8.ValidString(got) || Clean(got, int(limit)) != got {
		t.Fatalf("Clean(%q, %d) = %q: too long, invalid or not stable", in, limit, got)
	}
	for _, r := range got {
		if !strconv.IsPrint(r) {
			t.Fatalf("Clean(%q, %d) = %q holds %U", in, limit, got, r)
		}
	}
}

func FuzzClean(f *testing.F) {
	f.Add("a\x1b]0;title\a", uint8(12))
	for _, limit := range []uint8{0, 2, 3, 4, 9, 255} {
		f.Add("ä\xff\u202e\x00\U0001f600\xe2\x82", limit)
	}
	f.Fuzz(checkClean)
}
