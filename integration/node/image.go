package node

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/internal/ociimage"
)

// PauseImage names the sandbox image in the configs that the harness writes.
const PauseImage = "node.test/pause:latest"

// Pause is the sandbox image. Like upstream's, it reaps.
var Pause = Image{Name: PauseImage, Entrypoint: []string{"/fixture", "pause"}}

// Image describes an OCI image. The zero value holds busybox in /bin, the
// program of integration/fixture as /fixture, and an empty /tmp.
type Image struct {
	Name       string // made up from the content if empty
	Scratch    bool   // leave out all but Files
	Files      []File
	Entrypoint []string
}

// File is one file of an image. Folders above it are made as needed.
type File = ociimage.File

// WithLibraries returns a program of the node, to be placed at path, and the
// shared libraries that it loads.
func WithLibraries(t T, path, program string) []File {
	t.Helper()
	files := []File{{Path: path, From: program}}
	unpacked := Tools() + "/supervisors"
	cmd := exec.Command("sh", "-c", `LD_LIBRARY_PATH=$(printf %s: "$1"/lib/*-gnu "$1"/usr/lib/*-gnu) ldd "$2"`, "sh", unpacked, program)
	out, _ := cmd.Output() // fails for a static program
	if bytes.Contains(out, []byte("not found")) {
		t.Fatalf("%s lacks libraries:\n%s", program, out)
	}
	for _, word := range strings.Fields(string(out)) {
		if strings.HasPrefix(word, "/") {
			files = append(files, File{Path: strings.TrimPrefix(word, unpacked), From: word})
		}
	}
	return files
}

func (i Image) name() string {
	return cmp.Or(i.Name, "node.test/"+digest.FromString(fmt.Sprintf("%#v", i)).Encoded()[:16]+":latest")
}

var base struct {
	sync.Mutex
	layer v1.Layer
}

func baseLayer(t T) v1.Layer {
	t.Helper()
	base.Lock()
	defer base.Unlock()
	if base.layer != nil {
		return base.layer
	}
	busybox := Program(t, "busybox")
	files := []File{
		{Path: "/bin/busybox", From: busybox},
		{Path: "/fixture", From: Build(t, "./integration/fixture")},
		{Path: "/tmp/", Mode: 0o1777},
		{Path: "/etc/passwd", Mode: 0o644, Data: "root:x:0:0::/:/bin/sh\nuser:x:2000:2000::/:/bin/sh\n"},
		{Path: "/etc/group", Mode: 0o644, Data: "root:x:0:\nuser:x:2000:\n"},
	}
	applets, err := exec.Command(busybox, "--list").Output()
	Must(t, err)
	for _, applet := range strings.Fields(string(applets)) {
		if applet != "busybox" {
			files = append(files, File{Path: "/bin/" + applet, Link: "busybox"})
		}
	}
	base.layer = layer(t, files)
	return base.layer
}

func layer(t T, files []File) v1.Layer {
	t.Helper()
	packed, err := ociimage.Layer(time.Time{}, gzip.NoCompression, files...)
	Must(t, err)
	return packed
}

// Archive returns the image as an OCI archive, which `ctr images import` reads.
func (i Image) Archive(t T) []byte {
	t.Helper()
	var layers []v1.Layer
	if !i.Scratch {
		layers = append(layers, baseLayer(t))
	}
	if i.Scratch || len(i.Files) > 0 {
		layers = append(layers, layer(t, i.Files))
	}
	image, err := ociimage.New(v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH,
		Config: v1.Config{Entrypoint: i.Entrypoint, Env: []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}},
	}, layers...)
	Must(t, err)
	archive, err := ociimage.Archive(i.name(), time.Time{}, image.Add)
	Must(t, err)
	return archive
}

type imported struct {
	sync.Mutex
	done bool
}

// Import makes an image ready to run in a containerd namespace, if it is not
// yet, and returns its name.
func (d *Daemon) Import(t T, namespace string, image Image) string {
	t.Helper()
	name := image.name()
	entry, _ := d.images.LoadOrStore(namespace+"/"+name, &imported{})
	state := entry.(*imported)
	state.Lock()
	defer state.Unlock()
	if state.done {
		return name
	}

	archive := image.Archive(t)
	ctx := Context(t, namespace)
	_, err := d.Client.Import(ctx, bytes.NewReader(archive))
	Must(t, err)
	stored, err := d.Client.GetImage(ctx, name)
	Must(t, err)
	Must(t, stored.Unpack(ctx, snapshotter))
	if namespace == CRINamespace {
		Eventually(t, "CRI to learn of "+name, func() bool {
			status, err := cri.NewImageServiceClient(d.conn).ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
			return err == nil && status.GetImage() != nil
		})
	}
	state.done = true
	return name
}
