//go:build k8s

package dist_test

import (
	"debug/elf"
	"debug/macho"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/kube"
	"github.com/reapshim/reapshim/integration/node"
)

func TestMain(m *testing.M) { node.Main(m) }

const (
	version = "v1.2.3"
	shim    = "containerd-shim-reap-v2"
	// downloads is on the private node's own loopback.
	downloads = "127.0.0.1:8080"
)

// makeIn prepares a call of make that owes nothing to the make that runs the tests.
func makeIn(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("make", append([]string{"-C", dir, "TOOLS=" + node.Tools()}, args...)...)
	cmd.Env = append(cmd.Environ(), "MAKEFLAGS=", "GOPROXY=off")
	return cmd
}

// release is a folder that `make dist` has filled.
type release struct{ dir, version string }

var releases = map[string]release{}

// dist builds without -trimpath, which would recompile every dependency.
func dist(t *testing.T, version string, arches ...string) release {
	t.Helper()
	if _, done := releases[version]; !done {
		r := release{filepath.Join(os.TempDir(), "dist-"+version), version}
		kube.Output(t, makeIn(node.Root(), "dist", "DIST="+r.dir, "VERSION="+version, "DIST_GOFLAGS=", "DIST_URL=http://"+downloads,
			"DIST_ARCHES="+strings.Join(arches, " ")))
		releases[version] = r
	}
	return releases[version]
}

func current(t *testing.T) release { return dist(t, version, "amd64", "arm64") }

// next is what git describes a commit after the current release as.
func next(t *testing.T) release { return dist(t, version+"-4-g0123abc", runtime.GOARCH) }

func (r release) file(suffix string) string {
	return filepath.Join(r.dir, "reapshim-"+r.version+"-"+suffix)
}

func (r release) native(extension string) string {
	return r.file("linux-" + runtime.GOARCH + extension)
}

func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir = dir
	return strings.TrimSpace(kube.Output(t, cmd))
}

func TestChecksumsCoverEveryFile(t *testing.T) {
	out := sh(t, current(t).dir, "sha256sum --check SHA256SUMS")
	files, err := filepath.Glob(current(t).file("*"))
	node.Must(t, err)
	if len(files) != 13 || strings.Count(out, ": OK") != len(files) {
		t.Errorf("the files are %q, and the check says:\n%s", files, out)
	}
}

func TestEveryFileHoldsStaticProgramsForItsArchitecture(t *testing.T) {
	r := current(t)
	for arch, want := range map[string]struct {
		machine elf.Machine
		rpm     string
	}{"amd64": {elf.EM_X86_64, "x86_64"}, "arm64": {elf.EM_AARCH64, "aarch64"}} {
		// Each script unpacks $1, puts the programs in usr/bin, and prints what the file says of itself.
		for _, c := range []struct{ file, script, want string }{
			{"linux-" + arch + ".tar.gz", `mkdir -p usr/bin; tar -xf "$1" -C usr/bin --strip-components=1; head -2 usr/bin/LICENSE | xargs`, "Apache License"},
			{"linux-" + arch + ".deb", `dpkg-deb --extract "$1" .; dpkg-deb --show --showformat='${Version} ${Architecture}' "$1"`, "1.2.3 " + arch},
			{"linux-" + arch + ".rpm", `rpm2archive -n - <"$1" | tar -x; rpm --dbpath "$PWD/db" -qp --qf '%{VERSION} %{ARCH}' "$1"`, "1.2.3 " + want.rpm},
			{"image.tar", `skopeo="skopeo --insecure-policy --tmpdir $PWD --override-arch $2"
				$skopeo copy --quiet "oci-archive:$1" dir:image
				tar -xzf "image/$(ls -S image | head -1)"
				$skopeo inspect --format '{{.Architecture}}' dir:image`, arch},
		} {
			t.Run(arch+"/"+c.file, func(t *testing.T) {
				dir := t.TempDir()
				if got := sh(t, dir, c.script, r.file(c.file), arch); got != c.want {
					t.Errorf("it says %q, want %q", got, c.want)
				}
				for _, name := range []string{shim, "reapctl"} {
					path, err := exec.LookPath(filepath.Join(dir, "usr/bin", name))
					node.Must(t, err)
					program, err := elf.Open(path)
					node.Must(t, err)
					dynamic := slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
					if program.Machine != want.machine || dynamic {
						t.Errorf("%s is for %v; dynamic: %v", name, program.Machine, dynamic)
					}
					node.Must(t, program.Close())
				}
			})
		}
	}
}

func TestThePluginIsBuiltForLinuxAndMacOS(t *testing.T) {
	unpack := func(platform string) string {
		dir := t.TempDir()
		sh(t, dir, `tar -xf "$1" --strip-components=1`, current(t).file("kubectl-"+platform+".tar.gz"))
		return dir
	}
	if help := sh(t, unpack("linux-"+runtime.GOARCH), "./kubectl-reap --help"); !strings.Contains(help, "kubectl reap [command]") {
		t.Errorf("its help is:\n%s", help)
	}
	for arch, cpu := range map[string]macho.Cpu{"amd64": macho.CpuAmd64, "arm64": macho.CpuArm64} {
		program, err := macho.Open(filepath.Join(unpack("darwin-"+arch), "kubectl-reap"))
		node.Must(t, err)
		if program.Cpu != cpu {
			t.Errorf("the plugin for %s is for %v", arch, program.Cpu)
		}
		node.Must(t, program.Close())
	}
}

func TestTheSameCommitGivesTheSameFiles(t *testing.T) {
	r := next(t)
	before := sh(t, r.dir, "cat SHA256SUMS")
	// From the programs on, since Go's own builds are reproducible.
	script := `DIST_URL=http://$5 GO=go NFPM=$(command -v nfpm || echo "$4/bin/nfpm") contrib/packaging/package.sh "$1" "$2" "$3"`
	if after := sh(t, node.Root(), script, r.version, r.dir, runtime.GOARCH, node.Tools(), downloads); after != before {
		t.Errorf("first:\n%s\nthen:\n%s", before, after)
	}
}

func TestMakeInstallHonoursPrefixAndDestdir(t *testing.T) {
	stage := filepath.Join(t.TempDir(), "a stage")
	args := []string{"BIN=" + filepath.Join(current(t).dir, "build", runtime.GOARCH), "DESTDIR=" + stage, "PREFIX=/opt/x"}
	// GO=false: under sudo there may be no Go, and nothing needs building.
	kube.Output(t, makeIn(node.Root(), append(args, "GO=false", "install")...))
	const list = `find . -type f -printf '%p %m\n' | sort`
	if got, want := sh(t, stage, list), "./opt/x/bin/"+shim+" 755\n./opt/x/bin/reapctl 755"; got != want {
		t.Errorf("installed:\n%s\nwant:\n%s", got, want)
	}
	kube.Output(t, makeIn(node.Root(), append(args, "uninstall")...))
	if left := sh(t, stage, list); left != "" {
		t.Errorf("uninstall left:\n%s", left)
	}
}
