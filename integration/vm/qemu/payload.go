package qemu

import (
	"archive/tar"
	"bufio"
	"cmp"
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

const (
	bootPath  = "/opt/guest/boot.sh"
	shellPath = "/opt/guest/shell.sh"
)

var (
	//go:embed init.sh
	initScript string
	//go:embed systemd.sh
	systemdScript string
	//go:embed shell.sh
	shellScript string
)

// writePayload writes the tar that the guest unpacks over its root.
func writePayload(path string, job Job, marker string) (err error) {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	buffered := bufio.NewWriterSize(file, 1<<20)
	archive := tar.NewWriter(buffered)

	files, boot := map[string]string{}, initScript
	if job.Node {
		if files, err = nodeFiles(job.Tools); err != nil {
			return err
		}
		boot = systemdScript
	}
	maps.Copy(files, job.Files)
	for _, guest := range slices.Sorted(maps.Keys(files)) {
		if err := addTree(archive, guest, files[guest]); err != nil {
			return err
		}
	}
	shell := fmt.Sprintf("marker=%s\ndir=%s\nenv=(%s)\n%s", quote(marker), quote(cmp.Or(job.Dir, "/")), quote(job.Env...), shellScript)
	for name, script := range map[string]string{bootPath: boot, shellPath: shell} {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(script)), ModTime: past}); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, script); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

// nodeFiles returns, as Job.Files, what makes a guest a stock node. containerd
// goes where Debian's SELinux policy expects it.
func nodeFiles(tools string) (map[string]string, error) {
	root, err := ModuleRoot()
	files := map[string]string{"/etc": filepath.Join(root, "integration/vm/qemu/etc")}
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		files["/usr/bin/"+name] = filepath.Join(tools, "containerd/2.4", name)
	}
	return files, err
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
