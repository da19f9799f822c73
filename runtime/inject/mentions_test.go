package inject

import (
	"strings"
	"testing"

	"github.com/reapshim/reapshim/runtime/settings"
)

func TestMayNeedPID1(t *testing.T) {
	const sh = "#!/bin/sh\n"
	for _, c := range []struct{ argv, script, want string }{
		// A bar stands between arguments.
		{"app|init", "", ""},
		{"app|--cgroup-driver=systemd|get|node|/etc/systemd/", "", ""},
		{"/tinier", "", ""},
		{"env|A=1|git|init", "", ""},
		{"app|/entry", "init: true\n", ""},
		{"/entry|app", sh + "exec \"$@\"\n", ""},
		{"/entry", sh + " # exec tini\ngit init\nexec git init\n", ""},
		{"/entry", sh + "exec /entry\nexec ./entry\nexec //entry\n", ""},

		{"app|/init", "", "init"},
		{"app|/boot", "", "systemd"},
		{"app|/second", "", "s6-svscan"},
		{"app|--|/dumb-init_1.2.5_x86_64", "", "dumb-init"},
		{"busybox|init", "", "init"},
		{"env|A=1|init", "", "init"},
		{"gosu|app|tini|app", "", "tini"},
		{"sh|-c|app --setup&&tini -- app", "", "tini"},
		{"sh|-ec|exec \"$@\"|sh|/boot", "", "systemd"},
		{"bash|-o|pipefail|entry", "exec tini app", "tini"},
		{"/entry", "#!/bin/tini app\n", "tini"},
		{"/entry", "#!/boot\n", "systemd"},
		{"/entry", "#!/usr/bin/env bash\nif x; then exec -a y /boot; fi\n", "systemd"},
		{"/entry", "#!/usr/bin/python3\nos.execv('/init',['/init'])\n", "init"},
		{"/entry", sh + "cat <<E\ndon't\nE\nexec \\\r\n  /boot 2>&1\r\n", "systemd"},
		{"/entry", sh + "cmd=(/init); exec \"${cmd[@]}\"", "init"},
		{"/entry", sh + "S=$(which runsvdir); exec $S", "runsvdir"},
		{"/entry", sh + "for p in /opt/start /sbin/init; do [ -x $p ] && exec $p; done", "init"},
		{"/entry", sh + ": \"${I:=/init}\"; exec \"$I\"", "init"},
		{"/entry", sh + "exec ${I:-init}", "init"},
		{"/entry", sh + "exec \"${INIT:-app}\"", "tini"},
		{"/entry", sh + "exec $PREFIX/bin/tini app", "tini"},
		{"/entry", sh + "exec /second", "s6-svscan"},
		{"/entry", sh + "NEXT=/lib/next.sh\nexec $NEXT", "java"},
		{"/entry", sh + "tini --version\nexit\n\x00\x01 an archive", "tini"},

		{"sh|-c|cd /app; node server.js", "", "node"},
		{"/entry|start", "#!/usr/bin/env node\n", "node"},
		{"app|bun|run", "", "bun"},
		{"/entry", sh + "exec \"$JAVA_HOME\"/bin/java -jar app.jar", "java"},
		{"/usr/bin/virt-launcher-monitor|--qemu-timeout|1s", "", "virt-launcher-monitor"},
	} {
		root, _ := image(t, map[string]string{
			"entry": c.script, "boot": "->lib/systemd/systemd", "bin/init": "->busybox",
			"second": sh + "exec s6-svscan /service\n", "lib/next.sh": "java -jar app.jar",
		})
		got, leave := root.mayNeedPID1(strings.Split(c.argv, "|"), settings.Default())
		if leave != (c.want != "") || leave && (got.Reason != MayNeedPID1 || !strings.Contains(got.Detail, " name "+c.want+",")) {
			t.Errorf("%s with %q: %+v, want a mention of %q", c.argv, c.script, got, c.want)
		}
	}
}

func TestOnlyACommandThatIsAnInitIsCalledOne(t *testing.T) {
	root, _ := image(t, map[string]string{"boot": "->lib/systemd/systemd", "bin/node": staticProgram})
	for argv, want := range map[string]Reason{"tini app": HasInit, "/boot": HasInit, "node": MayNeedPID1, "app tini": MayNeedPID1, "app node": MayNeedPID1} {
		if got, _ := root.mayNeedPID1(strings.Fields(argv), settings.Default()); got.Reason != want {
			t.Errorf("%s: %+v, want %s", argv, got, want)
		}
	}
}

func TestSignalsAllKeepsOurInitInFrontOfNodeAndJVMs(t *testing.T) {
	root, _ := image(t, nil)
	for argv, want := range map[string]bool{"node app.js": false, "java -jar app.jar": false, "app tini node": true, "virt-launcher": true} {
		if got, leave := root.mayNeedPID1(strings.Fields(argv), settings.Settings{Signals: settings.SignalsAll}); leave != want {
			t.Errorf("%s: %+v, want left alone = %v", argv, got, want)
		}
	}
}

// checkMention wants an init found on a line of its own, whatever comes before.
func checkMention(t *testing.T, root container, junk string) {
	t.Helper()
	if _, leave := root.mayNeedPID1([]string{"sh", "-c", junk[:min(len(junk), maxScript/2)] + "\n\nexec /init"}, settings.Default()); !leave {
		t.Fatalf("%q hides the init", junk)
	}
}

func FuzzMentions(f *testing.F) {
	root, _ := image(f, nil)
	f.Add("X=${Y:-a}; set -- $X \"$@\"; shift\nexec -a b $X \"$@\" $X")
	for _, junk := range []string{"", "a \\", "a \\\r", "${", "${a:-", "$(", "\"'", "# exec a.sh", "sh -c {;&", "\x00\xff=/.sh"} {
		f.Add(junk)
	}
	f.Fuzz(func(t *testing.T, junk string) { checkMention(t, root, junk) })
}
