package evidence

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/internal/language"
	"github.com/reapshim/reapshim/internal/model"
)

const startsSource = "testdata/starts"

// markedCalls returns the calls that the comments in startsSource announce.
func markedCalls(t *testing.T) []model.CallSite {
	mark := regexp.MustCompile(`// (\d) (\S+) (\S+)$`)
	calls := make([]model.CallSite, maxStarts)
	for _, name := range []string{"main.go", "jobs.v2/jobs.go", "library/library.go"} {
		file, _ := filepath.Abs(filepath.Join(startsSource, name))
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for i, line := range strings.Split(string(source), "\n") {
			if m := mark.FindStringSubmatch(line); m != nil {
				rank, _ := strconv.Atoi(m[1])
				calls[rank-1] = model.CallSite{Callee: m[2], Function: m[3], File: file, Line: i + 1, Own: name != "library/library.go"}
			}
		}
	}
	return calls
}

// integration/advice does the same with older releases of Go, and with C linkers.
func TestTheCallsThatStartAChildAreListed(t *testing.T) {
	for _, build := range []string{"amd64", "arm64", "amd64 -buildmode=pie", "arm64 -buildmode=pie"} {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			words := strings.Fields(build)
			got, err := readRuntime(compile(t, startsSource, words[0], words[1:]...))
			if want := markedCalls(t); err != nil || got.Source.Language != language.Go || !slices.Equal(got.Source.Starts, want) {
				t.Errorf("got %+v, %v\nwant %+v", got.Source, err, want)
			}
		})
	}
}

func TestTheListOfCallsIsBounded(t *testing.T) {
	t.Parallel()
	many := "\n//line /" + strings.Repeat("deep/", 100) + "\x1bfar.go:1\n" + strings.Repeat("cmd.Start()\n", 2*maxStarts)
	got, err := readRuntime(buildGo(t, many, "amd64"))
	if err != nil || len(got.Source.Starts) != maxStarts {
		t.Fatalf("got %+v, %v", got, err)
	}
	if file := got.Source.Starts[0].File; len(file) > maxShownName || !strings.HasSuffix(file, `/\x1bfar.go`) {
		t.Errorf("the file is shown as %q", file)
	}
}

// BenchmarkReading compares the reading for the evidence with that for the lines.
// REAPSHIM_TEST_GO_PROGRAMS lists the programs; by default it reads itself.
func BenchmarkReading(b *testing.B) {
	for _, path := range strings.Fields(cmp.Or(os.Getenv("REAPSHIM_TEST_GO_PROGRAMS"), os.Args[0])) {
		data, err := os.ReadFile(path)
		if err != nil {
			b.Fatal(err)
		}
		file, _ := parseELF(data)
		program, ok := readGo(file)
		if !ok {
			b.Fatalf("%s is no program of Go 1.18 or later", path)
		}
		name := fmt.Sprintf("%s-%dMB", filepath.Base(path), len(data)>>20)
		b.Run(name+"/evidence", func(b *testing.B) {
			for b.Loop() {
				again, _ := readGo(file)
				again.kind()
			}
		})
		b.Run(name+"/lines", func(b *testing.B) {
			for b.Loop() {
				program.starts()
			}
		})
	}
}
