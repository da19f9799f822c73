package registry

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"runtime"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// File is one entry of a layer: a directory if its name ends in a slash, a
// hard link if Link is set, and otherwise a regular file.
type File struct {
	Name string
	Mode int64
	Data []byte
	Link string
}

// Layer is a layer that the registry holds.
type Layer struct {
	blob oci.Descriptor
	diff digest.Digest
}

// foreign are the platforms that an image lists besides the machine's own.
// Upstream's tests fetch some of them, and check that others were left out.
var foreign = []oci.Platform{
	{OS: "linux", Architecture: "amd64"},
	{OS: "linux", Architecture: "arm64", Variant: "v8"},
	{OS: "linux", Architecture: "s390x"},
	{OS: "linux", Architecture: "ppc64le"},
}

// AddLayer stores a layer of the files, in their order.
func (r *Registry) AddLayer(files ...File) Layer {
	var packed bytes.Buffer
	compressor, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	must(err)
	var plain bytes.Buffer
	archive := tar.NewWriter(&plain)
	for _, file := range files {
		header := tar.Header{Name: file.Name, Mode: file.Mode, Size: int64(len(file.Data))}
		if file.Link != "" {
			header.Typeflag, header.Linkname = tar.TypeLink, file.Link
		}
		must(archive.WriteHeader(&header))
		_, err = archive.Write(file.Data)
		must(err)
	}
	must(archive.Close())
	_, err = compressor.Write(plain.Bytes())
	must(err)
	must(compressor.Close())
	return Layer{r.store(oci.MediaTypeImageLayerGzip, packed.Bytes()), digest.FromBytes(plain.Bytes())}
}

// AddImage stores an image for the machine's platform under each of the names
// (host/repository:tag). The entries for other platforms hold nothing that runs.
func (r *Registry) AddImage(names []string, config oci.ImageConfig, layers ...Layer) {
	manifests := []oci.Descriptor{r.manifest(oci.Platform{OS: "linux", Architecture: runtime.GOARCH}, config, layers)}
	for _, platform := range foreign {
		if platform.Architecture != runtime.GOARCH {
			filler := r.AddLayer(File{Name: platform.Architecture, Mode: 0o644, Data: []byte(names[0])})
			manifests = append(manifests, r.manifest(platform, config, []Layer{filler}))
		}
	}
	r.tag(names, manifests...)
}

func (r *Registry) tag(names []string, manifests ...oci.Descriptor) {
	index := r.storeJSON(oci.MediaTypeImageIndex, oci.Index{Versioned: schema, MediaType: oci.MediaTypeImageIndex, Manifests: manifests})
	for _, name := range names {
		r.tags[name] = index.Digest
	}
}

// AddWindowsImage stores an image that no Linux snapshotter can unpack.
func (r *Registry) AddWindowsImage(name string) {
	filler := r.AddLayer(File{Name: "Files/", Mode: 0o755})
	r.tag([]string{name}, r.manifest(oci.Platform{OS: "windows", Architecture: "amd64"}, oci.ImageConfig{}, []Layer{filler}))
}

var schema = specs.Versioned{SchemaVersion: 2}

func (r *Registry) manifest(platform oci.Platform, config oci.ImageConfig, layers []Layer) oci.Descriptor {
	image := oci.Image{Platform: platform, Config: config, RootFS: oci.RootFS{Type: "layers"}}
	manifest := oci.Manifest{Versioned: schema, MediaType: oci.MediaTypeImageManifest}
	for _, layer := range layers {
		image.RootFS.DiffIDs = append(image.RootFS.DiffIDs, layer.diff)
		manifest.Layers = append(manifest.Layers, layer.blob)
	}
	manifest.Config = r.storeJSON(oci.MediaTypeImageConfig, image)
	descriptor := r.storeJSON(oci.MediaTypeImageManifest, manifest)
	descriptor.Platform = &platform
	return descriptor
}

func (r *Registry) storeJSON(mediaType string, document any) oci.Descriptor {
	data, err := json.Marshal(document)
	must(err)
	return r.store(mediaType, data)
}

// must is for writes to memory, which fail only through a mistake in the caller.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
