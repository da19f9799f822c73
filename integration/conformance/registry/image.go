package registry

import (
	"compress/gzip"
	"encoding/json"
	"runtime"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/reapshim/reapshim/internal/ociimage"
)

// File is one entry of a layer: a directory if its name ends in a slash, a
// hard link if Link is set, and otherwise a regular file.
type File struct {
	Name string
	Mode int64
	Data []byte
	Link string
}

// Layer is a layer that images can share.
type Layer struct{ layer v1.Layer }

// foreign are the platforms that an image lists besides the machine's own.
// Upstream's tests fetch some of them, and check that others were left out.
var foreign = []v1.ConfigFile{
	{OS: "linux", Architecture: "amd64"},
	{OS: "linux", Architecture: "arm64", Variant: "v8"},
	{OS: "linux", Architecture: "s390x"},
	{OS: "linux", Architecture: "ppc64le"},
}

// AddLayer makes a layer of the files, in their order.
func (r *Registry) AddLayer(files ...File) Layer {
	var entries []ociimage.File
	for _, f := range files {
		entries = append(entries, ociimage.File{Path: f.Name, Mode: f.Mode, Data: string(f.Data), HardLink: f.Link})
	}
	return Layer{must(ociimage.Layer(time.Time{}, gzip.BestSpeed, entries...))}
}

// AddImage stores an image for the machine's platform under each of the names
// (host/repository:tag). The entries for other platforms hold nothing that runs.
func (r *Registry) AddImage(names []string, config oci.ImageConfig, layers ...Layer) {
	own := v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH}
	// The two libraries have a type each for the same JSON.
	check(json.Unmarshal(must(json.Marshal(config)), &own.Config))
	images := []mutate.IndexAddendum{image(own, layers...)}
	for _, platform := range foreign {
		if platform.Architecture != runtime.GOARCH {
			platform.Config = own.Config
			images = append(images, image(platform, r.AddLayer(File{Name: platform.Architecture, Mode: 0o644, Data: []byte(names[0])})))
		}
	}
	for _, name := range names {
		r.push(name, images...)
	}
}

// AddWindowsImage stores an image that no Linux snapshotter can unpack.
func (r *Registry) AddWindowsImage(name string) {
	r.push(name, image(v1.ConfigFile{OS: "windows", Architecture: "amd64"}, r.AddLayer(File{Name: "Files/"})))
}

func image(config v1.ConfigFile, layers ...Layer) mutate.IndexAddendum {
	var all []v1.Layer
	for _, l := range layers {
		all = append(all, l.layer)
	}
	return must(ociimage.New(config, all...))
}

// check is for work in memory, which fails only through a mistake in the caller.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
