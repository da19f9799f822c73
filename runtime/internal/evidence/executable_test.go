package evidence

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/runtime/text"
)

// buildGo compiles a program that starts a child, and then does more.
func buildGo(t testing.TB, more, arch string, flags ...string) string {
	dir := t.TempDir()
	source := fmt.Sprintf(`package main

import ("os"; "os/exec"; "syscall")

var _, _ = os.Args, syscall.Kill

type waiter interface{ Wait() (*os.ProcessState, error) }

var later func(int, *syscall.WaitStatus, int, *syscall.Rusage) (int, error)
var somebody waiter

func main() {
	cmd := exec.Command("true")
	cmd.Start()
	pid := cmd.Process.Pid
	println(pid)
	%s
	if later != nil { later(pid, nil, 0, nil) }
	if somebody != nil { somebody.Wait() }
}`, more)
	if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o644); err != nil {
		t.Fatal(err)
	}
	return compile(t, dir, arch, slices.Concat(flags, []string{"main.go"})...)
}

// compile builds a stripped program in dir.
func compile(t testing.TB, dir, arch string, args ...string) string {
	program := filepath.Join(t.TempDir(), "program")
	build := exec.Command("go", slices.Concat([]string{"build", "-o", program, "-ldflags=-s -w"}, args)...)
	build.Dir = dir
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return program
}

func TestHowAGoProgramCanWait(t *testing.T) {
	for _, build := range []string{"amd64", "arm64", "amd64 -buildmode=pie", "arm64 -buildmode=pie"} {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			for code, want := range map[string]kind{
				`cmd.Process.Release(); exec.Command("true").Run()`:                golang,
				`p, _ := os.FindProcess(pid); p.Kill()`:                            golang,
				`p, _ := os.FindProcess(pid); p.Wait()`:                            golangForAny,
				`(&os.Process{Pid: pid}).Wait()`:                                   golangForAny,
				`somebody, _ = os.FindProcess(pid)`:                                golangForAny,
				`syscall.Wait4(-1, nil, 0, nil)`:                                   otherRuntime,
				`later = syscall.Wait4`:                                            otherRuntime,
				`syscall.Syscall6(syscall.SYS_WAIT4, uintptr(pid), 0, 0, 0, 0, 0)`: otherRuntime,
				`syscall.RawSyscall6(syscall.SYS_WAITID, 0, 0, 0, 4, 0, 0)`:        otherRuntime,
			} {
				words := strings.Fields(build)
				if got, err := readRuntime(buildGo(t, code, words[0], words[1:]...)); got.Kind != want || err != nil {
					t.Errorf("%s: got %v, %v, want %v", code, got.Kind, err, want)
				}
			}
		})
	}
}

// A whole program is too large for the fuzzer to mutate, so it says where to damage one.
func FuzzExecutable(f *testing.F) {
	program, err := os.ReadFile(compile(f, startsSource, "amd64", "-buildmode=pie"))
	if err != nil {
		f.Fatal(err)
	}
	file, _ := parseELF(program)
	g, _ := readGo(file)
	lines := newGoLines(g)
	offset := func(part []byte) int { return cap(program) - cap(part) }
	table := offset(g.table)
	module, _ := g.findPointers(g.tableAddr, g.tableAddr+g.header.Names)
	calls := g.callsOfStartAndWait()
	record := lines.record(g.functionAt(calls[len(calls)-1].at))
	values := from(g.table, g.header.Values)
	random := rand.New(rand.NewPCG(1, 2))
	for _, place := range []struct{ start, size, seeds int }{
		{0, 80, 60}, {table, 80, 60}, {len(program) - 2000, 2000, 30},
		{offset(record), 80, 40}, {offset(lines.record(g.main)), 80, 20},
		{offset(values[wordAt(record, recordLines):]), 16, 10}, {offset(values[lines.inlineTable(record):]), 16, 10},
		{offset(g.at(module)), 400, 10}, {offset(file.sections[".go.buildinfo"]), 300, 10},
	} {
		for range place.seeds {
			f.Add(uint32(place.start+random.IntN(place.size)), []byte{byte(random.Int()), byte(random.Int())})
		}
	}
	f.Add(uint32(bytes.Index(program, []byte("main.forgets\x00"))+5), []byte("\x1b[2J\n"))
	f.Fuzz(func(t *testing.T, at uint32, damage []byte) {
		damaged := slices.Clone(program)
		copy(from(damaged, uint64(at)), damage)
		if got := runtimeOf(damaged[:min(len(damaged), int(at))]); got.Kind == golang && int(at) < table {
			t.Error("a file that ends before its table of functions gives a sign")
		}
		starts := runtimeOf(damaged).Source.Starts
		if len(starts) > maxStarts {
			t.Errorf("%d calls", len(starts))
		}
		for _, s := range starts {
			if s.Line <= 0 || s.File != text.Clean(s.File, maxShownName) || s.Function != text.Clean(s.Function, maxShownName) {
				t.Errorf("not fit to show: %+v", s)
			}
		}
	})
}
