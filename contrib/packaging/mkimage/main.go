// Command mkimage writes the project's container image to standard output, as
// a tar file in the OCI image layout.
//
//	mkimage -version V -time SECONDS -license FILE ARCH=DIRECTORY...
package main

import (
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/reapshim/reapshim/internal/ociimage"
)

// repository is the name that the image has when a node imports the file. No
// outside registry can answer for it.
const repository = "localhost/reapshim"

func main() {
	version := flag.String("version", "", "the image's tag")
	seconds := flag.Int64("time", 0, "the time stamp of every file")
	license := flag.String("license", "", "the licence file")
	flag.Parse()

	if err := write(*version, *license, time.Unix(*seconds, 0).UTC(), flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "mkimage:", err)
		os.Exit(1)
	}
}

func write(version, license string, created time.Time, platforms []string) error {
	if version == "" || license == "" || len(platforms) == 0 {
		return errors.New("need -version, -license and at least one ARCH=DIRECTORY")
	}
	config := v1.Config{
		Entrypoint: []string{"/usr/bin/reapctl"},
		Env:        []string{"PATH=/usr/bin"},
		Labels:     map[string]string{oci.AnnotationTitle: "reapshim", oci.AnnotationVersion: version, oci.AnnotationLicenses: "Apache-2.0"},
	}
	var images []mutate.IndexAddendum
	for _, platform := range platforms {
		arch, dir, ok := strings.Cut(platform, "=")
		if !ok {
			return fmt.Errorf("%q is not ARCH=DIRECTORY", platform)
		}
		layer, err := ociimage.Layer(created, gzip.DefaultCompression, []ociimage.File{
			{Path: "usr/"}, {Path: "usr/bin/"},
			{Path: "usr/bin/containerd-shim-reap-v2", From: filepath.Join(dir, "containerd-shim-reap-v2")},
			{Path: "usr/bin/reapctl", From: filepath.Join(dir, "reapctl")},
			{Path: "usr/share/"}, {Path: "usr/share/doc/"}, {Path: "usr/share/doc/reapshim/"},
			{Path: "usr/share/doc/reapshim/copyright", Mode: 0o644, From: license},
		}...)
		if err != nil {
			return err
		}
		image, err := ociimage.New(v1.ConfigFile{OS: "linux", Architecture: arch, Created: v1.Time{Time: created}, Config: config}, layer)
		if err != nil {
			return fmt.Errorf("making the image for %s: %w", arch, err)
		}
		images = append(images, image)
	}
	archive, err := ociimage.Archive(repository+":"+version, created, mutate.AppendManifests(empty.Index, images...))
	if err == nil {
		_, err = os.Stdout.Write(archive)
	}
	return err
}
