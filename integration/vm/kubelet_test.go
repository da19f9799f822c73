//go:build vm

package vm

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// The kubelet's POST /checkpoint makes this one request of containerd.
func TestKubeletCheckpointAPI(t *testing.T) {
	node.Program(t, "criu")
	for name, shim := range map[string]node.Shim{"stock": node.Stock, "init": node.Ours, "pid1": node.Default, "agent": node.Stock} {
		t.Run(name, func(t *testing.T) {
			d := node.Shared(t)
			if name == "agent" {
				d.Collect(t, (*exec.Cmd).Start)
			}
			c := d.RunPod(t, node.PodSpec{Shim: shim}).Run(t, node.PodContainerSpec{Args: []string{"/fixture", "idle"}})
			c.AwaitLog(t, "ready")
			reaps := func() {
				orphan := strings.TrimSpace(c.Exec(t, node.Sh("sleep 0.1 >/dev/null 2>&1 & echo $!")...).Stdout)
				node.Eventually(t, "the orphan to be gone, or a zombie under the stock shim", func() bool {
					stat, err := os.ReadFile(procfs.Path(c.PID(t), "root/proc/"+orphan+"/stat"))
					return name != "stock" && procfs.Gone(err) || name == "stock" && strings.Contains(string(stat), ") Z ")
				})
			}
			reaps() // so that the collector's stub is in the memory that is dumped

			location := filepath.Join(t.TempDir(), "checkpoint.tar")
			_, err := d.CRI.CheckpointContainer(node.Context(t, node.CRINamespace), &cri.CheckpointContainerRequest{ContainerId: c.ID, Location: location})
			node.Must(t, err)
			files := unpack(t, location)
			if files["checkpoint/inventory.img"] == "" || !strings.Contains(files["spec.dump"], `"args":["/fixture","idle"]`) {
				t.Errorf("the archive lacks criu's images, or the pod's own spec: %s", files["spec.dump"])
			}
			if hasInit := files["checkpoint/reapshim-init.json"] != ""; hasInit != (shim == node.Ours) {
				t.Errorf("the archive holds our init: %v", hasInit)
			}

			reaps()
			c.Exec(t, node.Sh("echo through PID 1 >/proc/1/fd/1")...)
			c.AwaitLog(t, "through PID 1")
		})
	}
}

func unpack(t *testing.T, name string) map[string]string {
	t.Helper()
	file, err := os.Open(name)
	node.Must(t, err)
	defer file.Close()
	files := map[string]string{}
	for archive := tar.NewReader(file); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		node.Must(t, err)
		data, err := io.ReadAll(archive)
		node.Must(t, err)
		files[header.Name] = string(data)
	}
}
