package inject

import (
	"errors"
	"io"
	"os"
	"path/filepath"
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
	for _, name := range strings.Fields("bin/busybox bin/bash bin/app bin/git bin/gosu bin/tini lib/systemd/systemd") {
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

func FuzzInterpreter(f *testing.F) {
	f.Add("#! /bin/sh -e\n")
	f.Add(staticProgram[:256])
	f.Fuzz(func(t *testing.T, content string) {
		if interpreter, known := interpreterOf([]byte(content)); interpreter != "" && (!known || !strings.Contains(content, interpreter)) {
			t.Fatalf("made up the interpreter %q", interpreter)
		}
	})
}
