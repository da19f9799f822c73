//go:build advice

package advice

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/language"
	"github.com/reapshim/reapshim/runtime/procfs"
)

const (
	conda       = "$TOOLS/languages/conda"
	buildDotNet = "$DOTNET_ROOT/dotnet build --disable-build-servers -o out leak.csproj"
)

var goProgram = program{"leak.go", "go build -ldflags='-s -w' -o leak leak.go", "./leak", 8}

var leaks = map[string]struct {
	language string
	program
	// calls are in the advice, and in the lines that cure the program.
	calls []string
}{
	"Go":              {language.Go, goProgram, []string{".Wait"}},
	"Python":          {language.Python, program{"leak.py", "", "/usr/bin/python3 leak.py", 16}, []string{"wait()", "os.waitpid", "join()"}},
	"Node, a worker":  {language.Node, program{"worker.js", "", "node worker.js", 4}, []string{"exit"}},
	"Node, blocked":   {language.Node, program{"blocked.js", "", "node blocked.js", 4}, []string{"execFile"}},
	"Bun, blocked":    {language.Bun, program{"blocked.ts", "", conda + "/bin/bun blocked.ts", 4}, []string{"await Bun.spawn(", ".exited"}},
	"Bun, watching":   {language.Bun, program{"reload.sh", "", "sh reload.sh", 4}, []string{"--hot"}},
	"Bun, renamed":    {language.Bun, program{"blocked.ts", "cp " + conda + "/bin/bun app", "env LD_LIBRARY_PATH=" + conda + "/lib ./app blocked.ts", 4}, []string{".exited"}},
	"Java":            {language.Java, program{"Leak.java", "gcc -shared -fPIC -o libleak.so jni.c; javac Leak.java", "java Leak", 8}, []string{"ProcessBuilder", "waitpid"}},
	"Ruby":            {language.Ruby, program{"leak.rb", "", "ruby leak.rb", 12}, []string{"Process.detach", "Process.wait", "close"}},
	"PHP":             {language.PHP, program{"leak.php", "", "php leak.php", 12}, []string{"proc_close", "pcntl_waitpid"}},
	"Perl":            {language.Perl, program{"leak.pl", "", "perl leak.pl", 12}, []string{"waitpid"}},
	"Lua":             {language.Lua, program{"leak.lua", "", conda + "/bin/lua leak.lua", 4}, []string{"close()"}},
	"Rust":            {language.Rust, program{"leak.rs", "$TOOLS/languages/rust/bin/rustc -C linker=gcc -C strip=symbols -O leak.rs", "./leak", 8}, []string{"wait"}},
	".NET":            {language.DotNet, program{"Leak.cs", buildDotNet, "$DOTNET_ROOT/dotnet out/leak.dll", 8}, []string{"Process.Start", "waitpid"}},
	".NET, app host":  {language.DotNet, program{"Leak.cs", buildDotNet, "out/leak", 8}, []string{"Process.Start", "waitpid"}},
	"dash in read":    {language.Shell, program{"leak.sh", "", "dash leak.sh read", 4}, []string{"wait"}},
	"busybox in $(…)": {language.Shell, program{"leak.sh", "ln -s $(command -v busybox) sh", "./sh leak.sh", 4}, []string{"wait"}},
	"C":               {language.C, program{"leak.c", "gcc -s -o leak leak.c", "./leak", 12}, []string{"waitpid", "pclose"}},
	"C on musl":       {language.C, program{"leak.c", "musl-gcc -s -o leak leak.c", "./leak", 12}, []string{"waitpid", "pclose"}},
}

func TestEveryLanguageHasALeak(t *testing.T) {
	untested := language.Codes()
	for _, leak := range leaks {
		untested = slices.DeleteFunc(untested, func(code string) bool { return code == leak.language })
	}
	if len(untested) > 0 {
		t.Errorf("nothing tests the advice for %v", untested)
	}
}

func TestTheAdviceCuresTheLeak(t *testing.T) {
	for name, leak := range leaks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cure := slices.DeleteFunc(leak.lines(t), func(line string) bool { return !strings.HasSuffix(line, fixMark) })
			advice := language.Advice(leak.language)
			for _, call := range leak.calls {
				if !strings.Contains(advice, call) || !strings.Contains(strings.Join(cure, "\n"), call) {
					t.Errorf("%q is not both in %q and in %q", call, advice, cure)
				}
			}

			leaking := leak.prepare(t, fixMark)
			specs := map[string]node.Spec{"behind the init": behindInit, "as PID 1": stock}
			if leak.language == language.DotNet {
				delete(specs, "as PID 1") // there it reaps every child
			}
			for watcher, spec := range specs {
				e := leak.explain(t, leak.start(t, leaking, spec), hasLanguage)
				if got := e.Parents[0].Language; got != leak.language {
					t.Errorf("%s: the language is %q", watcher, got)
				}
				if len(e.Findings) != 1 || !strings.Contains(e.Findings[0].Fix, advice) {
					t.Errorf("%s: the findings %q lack %q", watcher, e.Findings, advice)
				}
			}

			cured := leak.prepare(t, leakMark)
			workload, err := procfs.Children(leak.start(t, cured, behindInit).PID())
			if err != nil || len(workload) != 1 {
				t.Fatalf("the init has the children %v: %v", workload, err)
			}
			node.Eventually(t, "the cured program to run its children, and reap them", func() bool {
				_, err := os.Stat(cured + "/ran")
				return err == nil && onlyIdles(t, workload[0])
			})
		})
	}
}

// onlyIdles reports whether a live process has no child left, dead or alive, but
// the one in which it idles.
func onlyIdles(t *testing.T, pid int) bool {
	children, err := procfs.Children(pid)
	if err != nil || node.Stat(t, pid).Zombie() {
		t.Fatalf("the program has ended: %v", err)
	}
	return !slices.ContainsFunc(children, func(child int) bool {
		stat, err := procfs.ReadStat(child)
		return err != nil || stat.Zombie() || stat.Name != "sleep"
	})
}

func TestTheLineThatLeaksIsNamed(t *testing.T) {
	const (
		stripped = " -ldflags='-s -w' "
		pie      = " -buildmode=pie "
		// lld leaves the pointers of a position-independent program to its relocations.
		lld = "-extldflags=-fuse-ld=lld"
	)
	release := func(version string) string {
		return "env -u GOROOT -u GOFLAGS GOENV=off CGO_ENABLED=0 $TOOLS/languages/go" + version + "/bin/go build"
	}
	line := 1 + slices.IndexFunc(goProgram.lines(t), func(line string) bool { return strings.HasSuffix(line, "// the line that leaks") })
	for name, build := range map[string]string{
		"plain":         "go build",
		"stripped":      "go build" + stripped,
		"trimmed paths": "go build -trimpath" + stripped,
		"not inlined":   "go build -gcflags=-l" + stripped,
		"PIE":           "go build" + pie + stripped,
		"linked by ld":  "CGO_ENABLED=1 go build -ldflags='-s -w -linkmode=external'" + pie,
		"linked by lld": "ln -s $TOOLS/languages/rust/bin/ld.lld .; PATH=$PATH:$PWD CGO_ENABLED=1 go build -ldflags='-s -w -linkmode=external " + lld + "'" + pie,
		"Go 1.18":       release("1.18") + stripped,
		"Go 1.18, PIE":  release("1.18") + pie + stripped,
		"Go 1.20":       release("1.20") + stripped,
		"Go 1.20, PIE":  release("1.20") + pie + stripped,
		"Go 1.17":       release("1.17") + stripped,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := goProgram
			p.build = build + " -o leak leak.go"
			dir := p.prepare(t, fixMark)
			want := []callSite{{Callee: "exec.Cmd.Start", Function: "main.start", File: dir + "/leak.go", Line: line, Own: true}}
			switch name {
			case "trimmed paths":
				want[0].File = "./leak.go"
			case "Go 1.17":
				want = nil
			}
			parent := p.explain(t, p.start(t, dir, stock), hasLanguage).Parents[0]
			if parent.Language != language.Go || !slices.Equal(parent.Starts, want) {
				t.Errorf("got %+v, want Go and %+v", parent, want)
			}
		})
	}
}

func TestAMisleadingProgramGetsNoWrongLanguage(t *testing.T) {
	renamed := func(name string) program {
		return program{goProgram.source, "go build -o " + name + " leak.go", "./" + name, goProgram.zombies}
	}
	for name, test := range map[string]struct {
		program
		want string
	}{
		"Tcl, which is written in C": {program{"leak.tcl", "", conda + "/bin/tclsh leak.tcl", 4}, ""},
		"mawk, likewise":             {program{"leak.awk", "", "mawk -W interactive -f leak.awk", 4}, ""},
		"awk of busybox":             {program{"leak.awk", "", "busybox awk -f leak.awk", 4}, ""},
		"Go, named node":             {renamed("node"), language.Go},
		"Go, named bun":              {renamed("bun"), language.Go},
		"Go, named java":             {renamed("java"), language.Go},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Under the stock shim, explain looks into the parent before it answers.
			c := test.start(t, test.prepare(t, fixMark), stock)
			if got := test.explain(t, c, func(explanation) bool { return true }).Parents[0].Language; got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

// No evidence is looked for in that mode.
func TestTheLineIsNamedUnderCollectBounded(t *testing.T) {
	t.Parallel()
	bounded := node.Spec{Annotations: map[string]string{"reapshim/collect": "bounded"}}
	c := goProgram.start(t, goProgram.prepare(t, fixMark), bounded)
	if parent := goProgram.explain(t, c, hasLanguage).Parents[0]; len(parent.Starts) != 1 {
		t.Errorf("got %+v, want one call", parent)
	}
}
