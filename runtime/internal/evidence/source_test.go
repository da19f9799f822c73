package evidence

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/internal/language"
	"github.com/reapshim/reapshim/internal/model"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// idleAs runs a copy of sleep, which gives no hint of a language but its name.
func idleAs(t *testing.T, name string) model.Parent {
	program := name
	if !filepath.IsAbs(name) {
		program = filepath.Join(t.TempDir(), name)
		if out, err := exec.Command("cp", "/bin/sleep", program).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	cmd := exec.Command(program, "1000")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	process, err := procfs.Identify(cmd.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = procfs.Signal(process, unix.SIGKILL, nil)
		_ = cmd.Wait()
	})
	return model.Parent{PID: process.PID, Name: "program", Threads: 1, Session: os.Getpid()}
}

func TestAHelperReadsForTheLanguageOnlyWhereItMayHelp(t *testing.T) {
	// Had it been read for the evidence, this would let failed children go.
	inC := Runtime{Kind: reportsErrors, Source: model.Source{Language: language.C}}
	for _, test := range []struct {
		name, executable string
		own, orphans     int
		read             Runtime
		err              error
		want             string
		helpers          int
	}{
		{name: "a leak", executable: "server", own: worthReading, read: inC, want: language.C, helpers: 1},
		{name: "a few zombies", executable: "server", own: worthReading - 1},
		{name: "orphans", executable: "server", own: 1, orphans: 100},
		{name: "an interpreter", executable: "python3.12", own: 100, want: language.Python},
		{name: "a program of the distribution", executable: "/bin/sleep", own: 100},
		{name: "an unknown language", executable: "server", own: 100, helpers: 1},
		{name: "a Rust library", executable: "server", own: 100, read: Runtime{Source: model.Source{Language: language.Rust}}, helpers: 1},
		{name: "an unreadable file", executable: "server", own: 100, err: errors.New("it hangs"), helpers: maxReadings},
	} {
		parent := idleAs(t, test.executable)
		parent.Zombies = make([]model.Zombie, test.own+test.orphans)
		for i := range test.orphans {
			parent.Zombies[i].Evidence = model.Adopted
		}
		var program Program
		helpers := 0
		for at := time.Hour; at < time.Hour+2*startup; at += recheck {
			search := Search{Now: at, ReadRuntime: func(model.Parent, File) (Runtime, error) {
				helpers++
				return test.read, test.err
			}}
			search.Describe(&parent, &program)
		}
		if parent.Source.Language != test.want || helpers != test.helpers || program.kind != otherRuntime {
			t.Errorf("%s: got %q and kind %d from %d helpers, want %q from %d", test.name, parent.Source.Language, program.kind, helpers, test.want, test.helpers)
		}
	}
}
