// Package ociimage builds the project's container image and those of the tests.
// The same input gives the same bytes.
package ociimage

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// File is one file of an image. Folders above it are made as needed.
type File struct {
	Path string // a folder if it ends in a slash
	Mode int64  // 0o755 if zero

	// One of these gives the content.
	Data     string
	From     string // a file of this machine
	Link     string // the target of a symlink
	HardLink string // the path of an earlier file

	Xattrs map[string]string
}

// pack returns a tar file of the files, in their order.
func pack(modified time.Time, files ...File) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		if err := f.write(w, modified); err != nil {
			return nil, fmt.Errorf("packing %s: %w", f.Path, err)
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}

func (f File) write(w *tar.Writer, modified time.Time) (err error) {
	data := []byte(f.Data)
	header := &tar.Header{Name: strings.TrimPrefix(f.Path, "/"), Mode: cmp.Or(f.Mode, 0o755), ModTime: modified, PAXRecords: map[string]string{}}
	switch {
	case f.Link != "":
		header.Typeflag = tar.TypeSymlink
		header.Linkname = f.Link
	case f.HardLink != "":
		header.Typeflag = tar.TypeLink
		header.Linkname = f.HardLink
	case f.From != "":
		if data, err = os.ReadFile(f.From); err != nil {
			return err
		}
	}
	for name, value := range f.Xattrs {
		header.PAXRecords["SCHILY.xattr."+name] = value
	}
	header.Size = int64(len(data))
	if err = w.WriteHeader(header); err == nil {
		_, err = w.Write(data)
	}
	return err
}

// Layer packs the files, and compresses them at one of gzip's levels.
func Layer(modified time.Time, level int, files ...File) (v1.Layer, error) {
	data, err := pack(modified, files...)
	if err != nil {
		return nil, err
	}
	if level == gzip.NoCompression {
		return static.NewLayer(data, types.OCIUncompressedLayer), nil
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressionLevel(level), tarball.WithCompressedCaching, tarball.WithMediaType(types.OCILayer))
}

// New returns an image of the layers, for the platform that config names.
func New(config v1.ConfigFile, layers ...v1.Layer) (mutate.IndexAddendum, error) {
	config.RootFS.Type = "layers"
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &config)
	if err == nil {
		image, err = mutate.AppendLayers(image, layers...)
	}
	return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}}, err
}

// Archive returns an OCI archive, which `ctr images import` reads, of an image
// or an index. The name is repository:tag.
func Archive(name string, modified time.Time, image mutate.Appendable) ([]byte, error) {
	dir, err := os.MkdirTemp("", "ociimage")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{
		Annotations: map[string]string{
			"io.containerd.image.name":          name,
			"org.opencontainers.image.ref.name": name[strings.LastIndexByte(name, ':')+1:],
		},
	}})); err != nil {
		return nil, fmt.Errorf("writing the image %s: %w", name, err)
	}
	var files []File
	if err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == ".":
		case entry.IsDir():
			files = append(files, File{Path: path + "/"})
		default:
			files = append(files, File{Path: path, Mode: 0o644, From: filepath.Join(dir, path)})
		}
		return err
	}); err != nil {
		return nil, fmt.Errorf("listing the files of the image %s: %w", name, err)
	}
	return pack(modified, files...)
}
