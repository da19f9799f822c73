package parity_test

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// realInit is an init from Debian, set up to run /service.
type realInit struct {
	args    []string
	files   []node.File
	opts    []oci.SpecOpts
	shebang bool // whether it can be a script's interpreter
}

const service = "#!/bin/sh\ntouch /tmp/ready\nexec sleep 1000\n"

func realInits(t *testing.T) map[string]realInit {
	install := func(paths ...string) (list []node.File) {
		for _, p := range paths {
			list = append(list, node.WithLibraries(t, p, node.Program(t, path.Base(p)))...)
		}
		return list
	}
	return map[string]realInit{
		"tini":      {args: []string{"/usr/bin/tini", "--", "/service"}, files: install("/usr/bin/tini"), shebang: true},
		"dumb-init": {args: []string{"/usr/bin/dumb-init", "/service"}, files: install("/usr/bin/dumb-init"), shebang: true},
		"catatonit": {args: []string{"/usr/bin/catatonit", "--", "/service"}, files: install("/usr/bin/catatonit"), shebang: true},
		"busybox init": {
			args:  []string{"/bin/busybox", "init"},
			files: []node.File{{Path: "/etc/inittab", Data: "::once:/service\n"}},
		},
		"s6": {
			args:  []string{"/usr/bin/s6-svscan", "/etc/s6"},
			files: append(install("/usr/bin/s6-svscan", "/usr/bin/s6-supervise"), node.File{Path: "/etc/s6/app/run", Link: "/service"}),
		},
		"runit": {
			args: []string{"/sbin/runit"},
			files: append(install("/sbin/runit"),
				node.File{Path: "/etc/runit/1", Data: "#!/bin/sh\n"}, node.File{Path: "/etc/runit/2", Link: "/service"}),
		},
		"runsvdir": {
			args:  []string{"/usr/bin/runsvdir", "/etc/sv"},
			files: append(install("/usr/bin/runsvdir", "/usr/bin/runsv"), node.File{Path: "/etc/sv/app/run", Link: "/service"}),
		},
		"systemd": systemd(t),
	}
}

// systemd runs unprivileged, with /proc/sys read-only and no cgroup in sight
// but its own.
func systemd(t *testing.T) realInit {
	const program, unit = "/lib/systemd/systemd", "[Unit]\nDefaultDependencies=no\n"
	list := node.WithLibraries(t, program, node.Program(t, program))
	if executor := program + "-executor"; exists(executor) {
		list = append(list, node.WithLibraries(t, "/usr"+executor, executor)...)
	}
	return realInit{
		args: []string{program},
		files: append(list,
			node.File{Path: "/etc/machine-id", Mode: 0o644, Data: strings.Repeat("1", 32) + "\n"},
			node.File{Path: "/etc/systemd/system/default.target", Mode: 0o644, Data: unit + "AllowIsolate=yes\nWants=app.service\n"},
			node.File{Path: "/etc/systemd/system/app.service", Mode: 0o644, Data: unit + "[Service]\nExecStart=/service\nStandardOutput=null\n"},
		),
		opts: []oci.SpecOpts{
			oci.WithEnv([]string{"container=test"}),
			oci.WithLinuxNamespace(specs.LinuxNamespace{Type: specs.CgroupNamespace}),
			oci.WithMounts([]specs.Mount{
				{Type: "cgroup", Source: "cgroup", Destination: "/sys/fs/cgroup"},
				{Type: "tmpfs", Source: "tmpfs", Destination: "/run/lock"},
			}),
		},
	}
}

// ways lists how an image may reach its init: the arguments, and more files.
func (r realInit) ways() map[string]node.Spec {
	ways := map[string]node.Spec{
		"direct": {Args: r.args},
		"exec in an entrypoint": {
			Args:  []string{"/entrypoint.sh"},
			Image: files(node.File{Path: "/entrypoint.sh", Data: "#!/bin/sh\nset -e\nmkdir -p /tmp/state\nexec " + strings.Join(r.args, " ") + "\n"}),
		},
		"arguments of an entrypoint": {
			Args:  append([]string{"/entrypoint.sh"}, r.args...),
			Image: files(node.File{Path: "/entrypoint.sh", Data: "#!/bin/sh\nexec \"$@\"\n"}),
		},
		"exec in sh -c": {Args: node.Sh("true && exec " + strings.Join(r.args, " "))},
	}
	// busybox goes by the name of the link, and so needs no argument.
	link, rest := "/sbin/start", r.args[1:]
	if path.Base(r.args[0]) == "busybox" {
		link, rest = "/sbin/init", nil
	}
	ways["symlink"] = node.Spec{Args: append([]string{link}, rest...), Image: files(node.File{Path: link, Link: r.args[0]})}
	if r.shebang {
		ways["shebang"] = node.Spec{Args: []string{"/start"}, Image: files(node.File{Path: "/start", Data: "#!" + r.args[0] + " /service\n"})}
	}
	return ways
}

func TestRealInitStaysPID1(t *testing.T) {
	t.Parallel()
	for name, real := range realInits(t) {
		for way, spec := range real.ways() {
			if testing.Short() && way != "direct" && name != "tini" {
				continue
			}
			spec.Image.Files = slices.Concat(spec.Image.Files, real.files, []node.File{{Path: "/service", Data: service}})
			spec.Opts = real.opts
			reason := "may-need-pid1"
			if way == "symlink" || way == "direct" && name != "busybox init" {
				reason = "has-init"
			}
			t.Run(name+"/"+way, func(t *testing.T) {
				same(t, real.args[0], func(t *testing.T, s side) string {
					s.injected = false
					c := s.run(t, spec)
					node.Eventually(t, "the service", func() bool {
						if status(t, c) != "running" {
							t.Fatalf("the init ended: %+v", c.Result(t))
						}
						return exists(procfs.Path(c.PID(), "root/tmp/ready"))
					})
					if s.shim == node.Ours {
						checkLeftAlone(t, c.ID, c.Decision(t), reason)
					}
					if warning := c.Stderr.String(); strings.Contains(warning, "PID 1") {
						t.Errorf("the init warns: %s", warning)
					}
					program, err := os.Readlink(procfs.Path(c.PID(), "exe"))
					node.Must(t, err)
					return program
				})
			})
		}
	}
}

// s6-overlay is no Debian package. This has the shape of its version 3, whose
// /init is a script that reaches s6-svscan several programs later.
func TestS6OverlayStaysPID1(t *testing.T) {
	s6 := realInits(t)["s6"]
	image := node.Image{Files: append(s6.files,
		node.File{Path: "/service", Data: service},
		node.File{Path: "/init", Data: "#!/bin/sh -e\nexport PATH=/command:$PATH\nexec s6-overlay-suexec \\\n  ' /package/admin/s6-overlay/libexec/preinit' \\\n  '' \\\n  /package/admin/s6-overlay/libexec/stage0 \\\n  \"$@\"\n"},
		node.File{Path: "/command/s6-overlay-suexec", Data: fmt.Sprintf("#!/bin/sh\n[ $$ = 1 ] || exit 100\necho ready\nexec %s\n", strings.Join(s6.args, " "))},
	)}
	same(t, "running", func(t *testing.T, s side) string {
		s.injected = false
		return string(status(t, s.ready(t, node.Spec{Args: []string{"/init"}, Image: image})))
	})
}

func TestACommentOrASubcommandDoesNotKeepOurInitOut(t *testing.T) {
	t.Parallel()
	image := files(node.File{Path: "/entrypoint.sh", Data: "#!/bin/sh\n# We used to exec tini here.\nexec echo \"$@\"\n"})
	for name, args := range map[string][]string{
		"comment":    {"/entrypoint.sh", "init"},
		"subcommand": {"echo", "init"},
	} {
		t.Run(name, func(t *testing.T) { same(t, "init\n", output(node.Spec{Args: args, Image: image})) })
	}
}

func TestInitAlwaysGoesInFrontOfAnotherInit(t *testing.T) {
	t.Parallel()
	c := ours.run(t, node.Spec{
		Args:        []string{"/tini", "-s", "--", "sh", "-c", "[ $PPID != 1 ] && exit 7"},
		Image:       files(node.File{Path: "/tini", From: node.Program(t, "tini-static")}),
		Annotations: map[string]string{"reapshim/init": "always"},
	})
	if r := c.Result(t); r != (node.Result{Code: 7}) {
		t.Errorf("got %+v, want exit code 7", r)
	}
}
