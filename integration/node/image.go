package node

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"runtime"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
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
type File struct {
	Path string // a folder if it ends in a slash
	Mode int64  // 0o755 if zero

	// One of these gives the content.
	Data string
	From string // a file of the node
	Link string // the target of a symlink

	Xattrs map[string]string
}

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
	layer []byte
}

func baseLayer(t T) []byte {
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
	base.layer = pack(t, files)
	return base.layer
}

func pack(t T, files []File) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		data := []byte(f.Data)
		header := &tar.Header{Name: strings.TrimPrefix(f.Path, "/"), Mode: cmp.Or(f.Mode, 0o755), PAXRecords: map[string]string{}}
		switch {
		case f.Link != "":
			header.Typeflag, header.Linkname = tar.TypeSymlink, f.Link
		case f.From != "":
			var err error
			data, err = os.ReadFile(f.From)
			Must(t, err)
		}
		for name, value := range f.Xattrs {
			header.PAXRecords["SCHILY.xattr."+name] = value
		}
		header.Size = int64(len(data))
		Must(t, w.WriteHeader(header))
		_, err := w.Write(data)
		Must(t, err)
	}
	Must(t, w.Close())
	return archive.Bytes()
}

// Archive returns the image as an OCI archive, which `ctr images import` reads.
func (i Image) Archive(t T) []byte {
	t.Helper()
	files := []File{{Path: ocispec.ImageLayoutFile, Data: encode(t, ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion})}}
	add := func(mediaType, blob string) ocispec.Descriptor {
		sum := digest.FromString(blob)
		files = append(files, File{Path: path.Join("blobs/sha256", sum.Encoded()), Data: blob})
		return ocispec.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(blob))}
	}

	var layers [][]byte
	if !i.Scratch {
		layers = append(layers, baseLayer(t))
	}
	if i.Scratch || len(i.Files) > 0 {
		layers = append(layers, pack(t, i.Files))
	}
	v2 := specs.Versioned{SchemaVersion: 2}
	manifest := ocispec.Manifest{Versioned: v2, MediaType: ocispec.MediaTypeImageManifest}
	config := ocispec.Image{
		Platform: ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH},
		Config:   ocispec.ImageConfig{Entrypoint: i.Entrypoint, Env: []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}},
		RootFS:   ocispec.RootFS{Type: "layers"},
	}
	for _, layer := range layers {
		blob := add(ocispec.MediaTypeImageLayer, string(layer))
		manifest.Layers = append(manifest.Layers, blob)
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, blob.Digest)
	}
	manifest.Config = add(ocispec.MediaTypeImageConfig, encode(t, config))
	top := add(ocispec.MediaTypeImageManifest, encode(t, manifest))
	top.Annotations = map[string]string{"io.containerd.image.name": i.name()}
	index := ocispec.Index{Versioned: v2, Manifests: []ocispec.Descriptor{top}}
	return pack(t, append(files, File{Path: ocispec.ImageIndexFile, Data: encode(t, index)}))
}

func encode[V any](t T, value V) string {
	t.Helper()
	data, err := json.Marshal(value)
	Must(t, err)
	return string(data)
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
