package evidence

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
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
	build := exec.Command("go", slices.Concat([]string{"build", "-o", "program", "-ldflags=-s -w"}, flags, []string{"main.go"})...)
	build.Dir, build.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, "program")
}

func TestHowAGoProgramCanWait(t *testing.T) {
	for _, build := range []string{"amd64", "arm64", "amd64 -buildmode=pie", "arm64 -buildmode=pie"} {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			for code, want := range map[string]Runtime{
				`cmd.Process.Release(); exec.Command("true").Run()`:                golang,
				`p, _ := os.FindProcess(pid); p.Kill()`:                            golang,
				`p, _ := os.FindProcess(pid); p.Wait()`:                            golangForAny,
				`(&os.Process{Pid: pid}).Wait()`:                                   golangForAny,
				`somebody, _ = os.FindProcess(pid)`:                                golangForAny,
				`syscall.Wait4(-1, nil, 0, nil)`:                                   OtherRuntime,
				`later = syscall.Wait4`:                                            OtherRuntime,
				`syscall.Syscall6(syscall.SYS_WAIT4, uintptr(pid), 0, 0, 0, 0, 0)`: OtherRuntime,
				`syscall.RawSyscall6(syscall.SYS_WAITID, 0, 0, 0, 4, 0, 0)`:        OtherRuntime,
			} {
				words := strings.Fields(build)
				if got, err := readRuntime(buildGo(t, code, words[0], words[1:]...)); got != want || err != nil {
					t.Errorf("%s: got %v, %v, want %v", code, got, err, want)
				}
			}
		})
	}
}

// A whole program is too large for the fuzzer to mutate, so it says where to damage one.
func FuzzExecutable(f *testing.F) {
	program, err := os.ReadFile(buildGo(f, "", "amd64"))
	if err != nil {
		f.Fatal(err)
	}
	file, _ := parseELF(program)
	table, random := cap(program)-cap(goTable(file)), rand.New(rand.NewPCG(1, 2))
	for range 100 {
		for _, near := range []int{0, table, len(program) - 2000} {
			f.Add(uint32(near+random.IntN(80+near%2000)), []byte{byte(random.Int()), byte(random.Int())})
		}
	}
	f.Fuzz(func(t *testing.T, at uint32, damage []byte) {
		damaged := slices.Clone(program)
		copy(from(damaged, uint64(at)), damage)
		if got := runtimeOf(damaged[:min(len(damaged), int(at))]); got == golang && int(at) < table {
			t.Error("a file that ends before its table of functions gives a sign")
		}
		runtimeOf(damaged)
	})
}
