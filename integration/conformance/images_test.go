//go:build conformance

package conformance

import (
	"crypto/tls"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/reapshim/reapshim/integration/conformance/registry"
	"github.com/reapshim/reapshim/integration/node"
)

const (
	e2eImages        = "registry.k8s.io/e2e-test-images/"
	criToolsImages   = "gcr.io/k8s-staging-cri-tools/"
	containerdImages = "ghcr.io/containerd/"

	passwd = `root:x:0:0:root:/root:/bin/sh
sys:x:3:3:sys:/dev:/bin/false
www-data:x:33:33:www-data:/var/www:/bin/false
backup:x:34:34:backup:/var/backups:/bin/false
nobody:x:65534:65534:nobody:/home:/bin/false
`
	group = "root:x:0:\nsys:x:3:\nwheel:x:10:root\nwww-data:x:33:\nnogroup:x:65534:\n"
)

// serveImages makes the registries that upstream's tests name resolve to the
// node's loopback address, and serves stand-ins for their images there.
func serveImages(t *testing.T) {
	r := standIns(t)
	certificate, trusted, err := r.Certificate()
	node.Must(t, err)
	node.WriteFile(t, "/run/conformance/registry.pem", string(trusted))
	t.Setenv("SSL_CERT_FILE", "/run/conformance/registry.pem")
	t.Setenv("NO_PROXY", "*")
	node.WriteFile(t, "/etc/hosts", "127.0.0.1 localhost node "+strings.Join(r.Hosts(), " ")+"\n")
	node.WriteFile(t, "/etc/resolv.conf", "nameserver 127.0.0.1\n")

	listener, err := tls.Listen("tcp", "127.0.0.1:443", &tls.Config{Certificates: []tls.Certificate{certificate}})
	node.Must(t, err)
	server := &http.Server{Handler: r, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
}

// standIns has, of each image, as much as the tests look at.
func standIns(t *testing.T) *registry.Registry {
	r := registry.New()
	base := r.AddLayer(busybox(t)...)
	program := []byte(node.ReadFile(t, node.Build(t, "./integration/fixture")))
	standIn := func(path string, mode int64) registry.Layer {
		return r.AddLayer(registry.File{Name: path, Mode: mode, Data: program})
	}
	// mark makes an image differ from the others.
	mark := func(text string) registry.Layer { return r.AddLayer(text644("mark", text)) }
	shell := func(user string) oci.ImageConfig { return config(user, "sh") }
	one := func(name string, config oci.ImageConfig, layers ...registry.Layer) {
		r.AddImage([]string{name}, config, layers...)
	}

	pause, pauseConfig := standIn("pause", 0o755), oci.ImageConfig{User: "65535:65535", Entrypoint: []string{"/pause"}}
	one("registry.k8s.io/pause:3.10.2", pauseConfig, pause)
	one("registry.k8s.io/pause:3.6", pauseConfig, pause, mark("3.6"))
	r.AddImage([]string{"registry.k8s.io/pause:3.9", "k8s.gcr.io/pause:3.9"}, pauseConfig, pause, mark("3.9"))

	nginx := standIn("usr/sbin/nginx", 0o755)
	one(e2eImages+"busybox:1.29-2", shell(""), base)
	one(e2eImages+"nginx:1.14-2", config("", "nginx", "80"), base, nginx)
	one(e2eImages+"httpd:2.4.39-4", config("", "/usr/sbin/httpd", "80"), base, standIn("usr/sbin/httpd", 0o755))
	one(e2eImages+"nonewprivs:1.3", config("", "nnp"), base, standIn("bin/nnp", 0o4755))
	one(criToolsImages+"hostnet-nginx-"+runtime.GOARCH+":latest", config("", "nginx", "12003"), base, nginx)

	for name, user := range map[string]string{
		"uid": "1002", "username": "www-data", "uid-group": "1003:1004", "username-group": "www-data:1004",
	} {
		one(criToolsImages+"test-image-user-"+name+":latest", shell(user), base)
	}
	one(criToolsImages+"test-image-predefined-group:latest", shell("1000"), base, r.AddLayer(
		text644("etc/passwd", passwd+"default-user:x:1000:1000::/home:/bin/sh\n"),
		text644("etc/group", group+"default-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n")))
	for _, name := range []string{"1:latest", "2:latest", "3:latest", "latest:latest", "tag:test", "tag:all"} {
		one(criToolsImages+"test-image-"+name, shell(""), base, mark(name))
	}
	tags := criToolsImages + "test-image-tags:"
	r.AddImage([]string{tags + "1", tags + "2", tags + "3"}, shell(""), base, mark("tags"))

	// The tests stop nc with SIGTERM, for which only upstream's has a handler.
	nc := script("bin/nc", `trap 'kill $!; exit 143' TERM; busybox nc "$@" & wait $!`)
	one(containerdImages+"busybox:1.36", shell(""), base, r.AddLayer(nc))
	one(containerdImages+"volume-copy-up:2.2", shell(""), base, mark("second"), mark("third"))
	setuid := script("usr/bin/passwd", "")
	setuid.Mode = 0o4755
	one(containerdImages+"volume-ownership:2.1", shell(""), base, r.AddLayer(script("bin/bash", `exec sh "$@"`), setuid))
	r.AddWindowsImage(containerdImages + "windows/nanoserver:1809")
	return r
}

// busybox returns a root file system.
func busybox(t *testing.T) []registry.File {
	program := tool(t, "busybox/bin/busybox")
	files := []registry.File{{Name: "tmp/", Mode: 0o1777}}
	for dir := range strings.FieldsSeq("bin dev etc home proc root run sys usr usr/bin usr/sbin var var/run") {
		files = append(files, registry.File{Name: dir + "/", Mode: 0o755})
	}
	for _, file := range node.WithLibraries(t, "/bin/busybox", program) {
		files = append(files, registry.File{Name: file.Path[1:], Mode: 0o755, Data: []byte(node.ReadFile(t, file.From))})
	}
	applets, err := exec.Command(program, "--list").Output()
	node.Must(t, err)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			files = append(files, registry.File{Name: "bin/" + applet, Mode: 0o755, Link: "bin/busybox"})
		}
	}
	return append(files, text644("etc/passwd", passwd), text644("etc/group", group),
		// Debian builds busybox without these two.
		script("bin/pgrep", `exec pidof "$1"`), script("bin/ipcs", "exec cat /proc/sysvipc/shm"))
}

func config(user string, command ...string) oci.ImageConfig {
	return oci.ImageConfig{User: user, Cmd: command, Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}}
}

func text644(name, text string) registry.File {
	return registry.File{Name: name, Mode: 0o644, Data: []byte(text)}
}

func script(name, body string) registry.File {
	return registry.File{Name: name, Mode: 0o755, Data: []byte("#!/bin/sh\n" + body + "\n")}
}

// tool returns a file that hack/conformance-tools.sh makes.
func tool(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(node.Tools(), "conformance", name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: `make conformance` builds it", err)
	}
	return path
}
