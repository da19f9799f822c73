package inject

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reapshim/reapshim/runtime/pid1"
	"github.com/reapshim/reapshim/runtime/pid1/wire"
)

var staticProgram = string(pid1.Executable(wire.Plan{}))

// image builds a root from contents by path; "->x" is a link to x.
func image(t testing.TB, files map[string]string) (container, string) {
	t.Helper()
	dir := t.TempDir()
	all := map[string]string{"bin/sh": "->busybox", "usr/bin/env": "->/bin/busybox"}
	for _, name := range strings.Fields("bin/busybox bin/bash bin/app bin/git bin/gosu bin/node bin/tini lib/systemd/systemd") {
		all[name] = staticProgram
	}
	for name, content := range files {
		all[name] = content
	}
	for name, content := range all {
		name = filepath.Join(dir, name)
		must(0, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, ok := strings.CutPrefix(content, "->"); ok {
			must(0, os.Symlink(target, name))
		} else {
			must(0, os.WriteFile(name, []byte(content), 0o755))
		}
	}
	fd := must(unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0))
	t.Cleanup(func() { unix.Close(fd) })
	return container{&rootfs{fd: fd, cwd: "/", user: user{uid: 54321}}, []string{"PATH=/old", "PATH=/usr/bin:/bin", "INIT=tini"}}, dir
}

func (c container) checkRunnable(name string) error {
	_, f, err := c.lookPath(name)
	if err != nil {
		return err
	}
	return c.checkFormat(f)
}

func TestStaysOutOfRemoteMounts(t *testing.T) {
	c, _ := image(t, map[string]string{"data/nfs/app": staticProgram, "link": "->bin/../data/nfs/app"})
	c.remote = map[string]bool{"/": true, "/data/nfs": true}
	if !unreadable(c.checkRunnable("/data/nfs/app")) || !unreadable(c.checkRunnable("/link")) || c.checkRunnable("app") != nil {
		t.Error("want only the paths into /data/nfs left unexamined")
	}
}

func TestCheckRunnable(t *testing.T) {
	dynamic := make([]byte, headSize)
	shell := must(os.Open("/bin/sh"))
	defer shell.Close()
	must(io.ReadFull(shell, dynamic))
	c, dir := image(t, map[string]string{
		"absolute": "->/bin/app", "climbs": "->../../../../bin/app", "hosts": "->/usr/bin/id", "loop": "->loop",
		"script": "#! /bin/sh -e\n", "windows": "#!/bin/sh\r\n", "glibc": string(dynamic),
		"plain": staticProgram, "private": staticProgram, "closed/app": staticProgram, "usr/bin/app/dir": "",
	})
	must(0, os.Chmod(dir+"/plain", 0o644))
	must(0, os.Chmod(dir+"/private", 0o700))
	must(0, os.Chmod(dir+"/closed", 0o700))
	must(0, unix.Mkfifo(dir+"/fifo", 0o777))
	for name, want := range map[string]error{
		"app": nil, "/absolute": nil, "./climbs": nil, "/script": nil, "/../bin/./app": nil,
		"/hosts": unix.ENOENT, "/windows": unix.ENOENT, "/glibc": unix.ENOENT, "/loop": unix.ELOOP, "/bin/app/x": unix.ENOTDIR,
		"/plain": unix.EACCES, "/private": unix.EACCES, "/closed/app": unix.EACCES, "/fifo": unix.EACCES, "/bin": unix.EACCES,
	} {
		if err := c.checkRunnable(name); !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", name, err, want)
		}
	}
	if err := c.checkRunnable("absolute"); err == nil {
		t.Error("found a command that is not in PATH")
	}
	c.user.dacOverride = true
	if c.checkRunnable("/private") != nil || c.checkRunnable("/closed/app") != nil || c.checkRunnable("/plain") == nil {
		t.Error("CAP_DAC_OVERRIDE runs any file that has an execute bit, and no other")
	}
}

func TestFindInit(t *testing.T) {
	for _, c := range []struct {
		argv         []string
		script, want string
	}{
		{[]string{"app", "init"}, "", ""},
		{[]string{"tini", "--", "app"}, "", "tini"},
		{[]string{"/dumb-init_1.2.5_x86_64"}, "", "dumb-init_1.2.5_x86_64"},
		{[]string{"/tinier"}, "", ""},
		{[]string{"/boot"}, "", "systemd"},
		{[]string{"busybox", "init"}, "", "init"},
		{[]string{"env", "A=1", "git", "init"}, "", ""},
		{[]string{"gosu", "node", "tini", "app"}, "", "tini"},
		{[]string{"sh", "-c", "app --setup && tini -- app"}, "", "tini"},
		{[]string{"sh", "-c", "tini --version; app"}, "", ""},
		{[]string{"sh", "-ec", `exec "$@"`, "sh", "/boot"}, "", "systemd"},
		{[]string{"bash", "-o", "pipefail", "/entry"}, "exec tini app", "tini"},
		{[]string{"/entry"}, "#!/bin/tini app\n", "tini"},
		{[]string{"/entry"}, "#!/usr/bin/env bash\nif x; then exec -a y /boot; fi\n", "systemd"},
		{[]string{"/entry"}, "#!/bin/sh\n# exec tini\ngit init\necho 'exec tini'\nexec git init\n", ""},
		{[]string{"/entry"}, "#!/bin/sh\ncat <<E\ndon't\nE\nexec \\\n  tini app 2>&1\n", "tini"},
		{[]string{"/entry", "app"}, "#!/bin/sh\nexec \"$@\"\n", ""},
		{[]string{"/entry", "/sbin/init"}, "#!/bin/sh\nexec >log 2>&1\nexec \"$@\"\n", "init"},
		{[]string{"/entry", "--", "tini"}, "#!/bin/sh\nshift\nexec $@\n", "tini"},
		{[]string{"/entry", "app"}, "#!/bin/sh\n[ x ] && set -- tini -- \"$@\"\nexec \"$@\"\n", "tini"},
		{[]string{"/entry"}, "#!/bin/sh\nRUN='tini --'\nexec ${RUN} app\n", "tini"},
		{[]string{"/entry"}, "#!/bin/sh\nexec \"${INIT:-app}\"\n", "tini"},
		{[]string{"/entry"}, "#!/bin/sh\nexec $PREFIX/bin/tini app\n", "tini"},
		{[]string{"/entry"}, "#!/bin/sh\nexec /second\n", "s6-svscan"},
		{[]string{"/entry"}, "#!/bin/sh\nexec /entry\nexec /entry\nexec /entry\n", ""},
	} {
		root, _ := image(t, map[string]string{
			"entry": c.script, "boot": "->lib/systemd/systemd", "second": "#!/bin/sh\nexec s6-svscan /service\n",
		})
		if got := root.findInit(c.argv); got != c.want {
			t.Errorf("%q with %q: found %q, want %q", c.argv, c.script, got, c.want)
		}
	}
}

func TestQuotedWordsComeBackWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	const alphabet = `ab $#;&|()"'\=` + "\t"
	for range 1000 {
		words, line := make([]string, 1+random.IntN(4)), ""
		for i := range words {
			for range random.IntN(6) {
				words[i] += string(alphabet[random.IntN(len(alphabet))])
			}
			line += " '" + strings.ReplaceAll(words[i], "'", `'\''`) + "'"
		}
		if got := splitShell(line + " # note\r\n"); len(got) != 1 || !slices.Equal(got[0], words) {
			t.Fatalf("%s became %q", line, got)
		}
	}
}

func FuzzCommand(f *testing.F) {
	f.Add("X=${Y:-a}; set -- $X \"$@\"; shift\nexec -a b $X \"$@\" $X")
	f.Add(staticProgram[:256])
	f.Fuzz(func(t *testing.T, content string) {
		if interpreter, known := interpreterOf([]byte(content)); interpreter != "" && (!known || !strings.Contains(content, interpreter)) {
			t.Fatalf("made up the interpreter %q", interpreter)
		}
		if execs := execsOf(content, []string{"a", "b"}, func(string) string { return "" }, true); len(execs) > maxGuesses*(maxGuesses+1) {
			t.Fatalf("%d guesses", len(execs))
		}
	})
}
