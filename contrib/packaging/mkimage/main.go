// Command mkimage writes the project's container image to standard output, as
// a tar file in the OCI image layout.
//
//	mkimage -version V -time SECONDS -license FILE ARCH=DIRECTORY...
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	_ "crypto/sha256" // for the digest package
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// repository is the name that the image has when a node imports the file. No
// outside registry can answer for it.
const repository = "localhost/reapshim"

func main() {
	version := flag.String("version", "", "the image's tag")
	seconds := flag.Int64("time", 0, "the time stamp of every file")
	license := flag.String("license", "", "the licence file")
	flag.Parse()

	img := image{version: *version, license: *license, created: time.Unix(*seconds, 0).UTC(), layout: tree{}}
	if err := img.write(os.Stdout, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "mkimage:", err)
		os.Exit(1)
	}
}

type image struct {
	version string
	license string
	created time.Time
	layout  tree
}

func (img image) write(w io.Writer, platforms []string) error {
	if img.version == "" || len(platforms) == 0 {
		return errors.New("need -version and at least one ARCH=DIRECTORY")
	}
	var manifests []oci.Descriptor
	for _, platform := range platforms {
		arch, dir, ok := strings.Cut(platform, "=")
		if !ok {
			return fmt.Errorf("%q is not ARCH=DIRECTORY", platform)
		}
		manifest, err := img.addPlatform(arch, dir)
		if err != nil {
			return err
		}
		manifests = append(manifests, manifest)
	}

	// The layout's own index lists named images, so the platforms go in a second one.
	named := img.addBlob(oci.MediaTypeImageIndex, index(manifests...))
	named.Annotations = map[string]string{
		oci.AnnotationRefName:      img.version,
		"io.containerd.image.name": repository + ":" + img.version,
	}
	img.layout[oci.ImageIndexFile] = index(named)
	img.layout[oci.ImageLayoutFile] = encode(oci.ImageLayout{Version: oci.ImageLayoutVersion})
	return img.layout.writeTar(w, img.created)
}

func (img image) addPlatform(arch, dir string) (oci.Descriptor, error) {
	root := tree{}
	for name, source := range map[string]string{
		"usr/bin/reapctl":                  filepath.Join(dir, "reapctl"),
		"usr/bin/containerd-shim-reap-v2":  filepath.Join(dir, "containerd-shim-reap-v2"),
		"usr/share/doc/reapshim/copyright": img.license,
	} {
		var err error
		if root[name], err = os.ReadFile(source); err != nil {
			return oci.Descriptor{}, err
		}
	}

	var layer bytes.Buffer
	zipper, diffID := gzip.NewWriter(&layer), digest.Canonical.Digester()
	if err := errors.Join(root.writeTar(io.MultiWriter(zipper, diffID.Hash()), img.created), zipper.Close()); err != nil {
		return oci.Descriptor{}, err
	}

	platform := oci.Platform{OS: "linux", Architecture: arch}
	config := oci.Image{
		Created:  &img.created,
		Platform: platform,
		RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{diffID.Digest()}},
		Config: oci.ImageConfig{
			Entrypoint: []string{"/usr/bin/reapctl"},
			Env:        []string{"PATH=/usr/bin"},
			Labels: map[string]string{
				oci.AnnotationTitle:    "reapshim",
				oci.AnnotationVersion:  img.version,
				oci.AnnotationLicenses: "Apache-2.0",
			},
		},
	}
	manifest := img.addBlob(oci.MediaTypeImageManifest, encode(oci.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: oci.MediaTypeImageManifest,
		Config:    img.addBlob(oci.MediaTypeImageConfig, encode(config)),
		Layers:    []oci.Descriptor{img.addBlob(oci.MediaTypeImageLayerGzip, layer.Bytes())},
	}))
	manifest.Platform = &platform
	return manifest, nil
}

func (img image) addBlob(mediaType string, data []byte) oci.Descriptor {
	sum := digest.FromBytes(data)
	img.layout[path.Join(oci.ImageBlobsDir, sum.Algorithm().String(), sum.Encoded())] = data
	return oci.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(data))}
}

func index(manifests ...oci.Descriptor) []byte {
	return encode(oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex, Manifests: manifests})
}

func encode[T oci.Index | oci.Manifest | oci.Image | oci.ImageLayout](document T) []byte {
	data, err := json.Marshal(document)
	if err != nil {
		panic(err) // These types hold nothing that JSON cannot.
	}
	return data
}

// tree maps paths to file contents.
type tree map[string][]byte

// writeTar writes the files and their directories in a fixed order.
func (t tree) writeTar(w io.Writer, modified time.Time) error {
	headers := map[string]tar.Header{}
	for name, data := range t {
		mode := int64(0o644)
		if path.Dir(name) == "usr/bin" {
			mode = 0o755
		}
		headers[name] = tar.Header{Typeflag: tar.TypeReg, Mode: mode, Size: int64(len(data))}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir+"/"] = tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	archive := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name, header.ModTime = name, modified
		if err := archive.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := archive.Write(t[name]); err != nil {
			return err
		}
	}
	return archive.Close()
}
