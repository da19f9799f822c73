package install

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	released "github.com/reapshim/reapshim/integration/internal/release"
	"github.com/reapshim/reapshim/integration/node"
)

// A storedInstall is a run of `reapctl install` whose files are kept for each
// release, in testdata/RELEASE/nodes. Tests put those files on a node in place of
// running the release.
type storedInstall struct {
	node  release
	files map[string]string // what the node had before
	flags []string
}

const chosenBinDir = "/opt/reapshim/chosen"

var (
	plainNode  = release{Unit: "containerd", Containerd: "2.4"}
	plainFiles = map[string]string{plainConfig: plainFile("3")}

	// templateByHand names the shim in /opt, in a handler that install did not write.
	templateByHand = map[string]string{"config-v3.toml.tmpl": `{{ template "base" . }}
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.reap]
runtime_type = 'io.containerd.runc.v2'
runtime_path = '` + installedShim + `'
pod_annotations = ['reapshim/*']
`}
)

var storedInstalls = map[string]storedInstall{
	"plain":               {plainNode, plainFiles, []string{"--report-only"}},
	"plain-default":       {plainNode, plainFiles, []string{"--default"}},
	"plain-init":          {plainNode, plainFiles, []string{"--default", "--init"}},
	"plain-unfinished":    {plainNode, plainFiles, []string{"--default", "--report-only", "--no-restart"}},
	"k3s":                 {midK3s, nil, nil},
	"k3s-default":         {midK3s, nil, []string{"--default"}},
	"k3s-bin-dir":         {midK3s, nil, []string{"--bin-dir", chosenBinDir}},
	"k3s-by-hand":         {midK3s, templateByHand, nil},
	"rke2-default":        {newRKE2, nil, []string{"--default"}},
	"old-rke2":            {oldRKE2, nil, nil},
	"old-rke2-default":    {oldRKE2, nil, []string{"--default"}},
	"old-rke2-unfinished": {oldRKE2, nil, []string{"--default", "--no-restart"}},
}

func (s storedInstall) has(flag string) bool { return slices.Contains(s.flags, flag) }

// A storedFile is a file, a directory or a link that an install made or changed.
type storedFile struct {
	Path string      `json:"path"`
	Mode fs.FileMode `json:"mode"`
	// Text is a file's content or a link's target. It is left out for the shim.
	Text string `json:"text,omitempty"`
}

func isShim(path string) bool { return filepath.Base(path) == filepath.Base(installedShim) }

// record runs the install with the release's own programs, and stores what changed.
func (m *machine) record(r released.Release, name string) {
	t := m.t
	before := m.files()
	m.run(append([]string{"install"}, storedInstalls[name].flags...)...)

	var paths []string
	for path, now := range m.files() {
		// k3s and rke2 write their config anew at each start, and plainConfig links to it.
		rendered := m.embedded() && (path == m.Dir()+"/config.toml" || path == plainConfig)
		if now != before[path] && !rendered {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths) // so that a directory comes before its files

	var files []storedFile
	for _, path := range paths {
		info, err := os.Lstat(path)
		node.Must(t, err)
		file := storedFile{Path: path, Mode: info.Mode()}
		switch {
		case file.Mode&fs.ModeSymlink != 0:
			file.Text, err = os.Readlink(path)
			node.Must(t, err)
		case file.Mode.IsRegular() && !isShim(path):
			file.Text = read(t, path)
		}
		files = append(files, file)
	}
	data, err := json.MarshalIndent(files, "", "  ")
	node.Must(t, err)
	r.Record(t, "nodes/"+name+".json", string(data)+"\n")
}

// restore leaves the node as the release's install did. Today's shim stands in
// for the release's, with a few bytes added so that an upgrade has to replace it.
func (m *machine) restore(r released.Release, name string) {
	t := m.t
	t.Helper()
	var files []storedFile
	node.Must(t, json.Unmarshal([]byte(r.Read(t, "nodes/"+name+".json")), &files))
	for _, file := range files {
		switch {
		case file.Mode.IsDir():
			node.Must(t, os.MkdirAll(file.Path, file.Mode.Perm()))
		case file.Mode&fs.ModeSymlink != 0:
			node.Must(t, os.Symlink(file.Text, file.Path))
		case isShim(file.Path):
			node.Must(t, os.WriteFile(file.Path, []byte(read(t, node.ShimPath(t))+string(r)), file.Mode))
		default:
			node.Must(t, os.WriteFile(file.Path, []byte(file.Text), file.Mode))
		}
	}
	// After --no-restart, the plain node stands for one that still waits for its
	// restart, and the rke2 node for one that has had it.
	if m.embedded() || !storedInstalls[name].has("--no-restart") {
		m.reboot()
	}
}
