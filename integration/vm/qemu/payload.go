package qemu

import (
	"archive/tar"
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const initPath = "/guest-init.sh"

//go:embed init.sh
var initScript string

// writePayload writes the tar that the guest unpacks over its root.
func writePayload(path string, job Job, marker string) (err error) {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	buffered := bufio.NewWriterSize(file, 1<<20)
	archive := tar.NewWriter(buffered)

	for _, guest := range slices.Sorted(maps.Keys(job.Files)) {
		if err := addTree(archive, guest, job.Files[guest]); err != nil {
			return err
		}
	}
	script := fmt.Sprintf("marker=%s\ndir=%s\ncommand=(env %s %s)\n%s",
		quote(marker), quote(job.Dir), quote(job.Env...), quote(job.Args...), initScript)
	if err := archive.WriteHeader(&tar.Header{Name: initPath, Mode: 0o644, Size: int64(len(script)), ModTime: past}); err != nil {
		return err
	}
	if _, err := io.WriteString(archive, script); err != nil {
		return err
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

// past dates every file, since tar complains of times ahead of the guest's clock.
var past = time.Unix(1e9, 0)

// addTree follows host if it is a link, and keeps the links below it.
func addTree(archive *tar.Writer, guest, host string) error {
	host, err := filepath.EvalSymlinks(host)
	if err != nil {
		return err
	}
	return filepath.Walk(host, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var target string
		if info.Mode()&fs.ModeSymlink != 0 {
			if target, err = os.Readlink(path); err != nil {
				return err
			}
		}
		var content []byte
		if info.Mode().IsRegular() {
			if content, err = os.ReadFile(path); err != nil {
				return err
			}
		}
		header, err := tar.FileInfoHeader(info, target)
		if err != nil {
			return err
		}
		header.Name = guest + strings.TrimPrefix(path, host)
		header.Size, header.ModTime = int64(len(content)), past
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = archive.Write(content)
		return err
	})
}

// quote makes each word one word of the shell.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
