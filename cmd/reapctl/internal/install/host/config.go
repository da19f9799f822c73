package host

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
)

// ConfigOf returns the config file of the containerd with this pid and root
// directory, or "" if nothing points to one.
func ConfigOf(pid int, root string) string {
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if path := configFlag(strings.Split(string(cmdline), "\x00")); path != "" {
		if !filepath.IsAbs(path) {
			dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
			path = filepath.Join(dir, path)
		}
		return filepath.Clean(path)
	}
	// k3s blanks its command lines. It keeps containerd's root and config in one data
	// directory, so the root shows where the config is.
	if dataDir, ok := strings.CutSuffix(root, "/agent/containerd"); ok {
		return filepath.Join(dataDir, plan.RenderedConfig)
	}
	return ""
}

func configFlag(args []string) (path string) {
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		if !slices.Contains([]string{"-c", "--c", "-config", "--config"}, name) {
			continue
		}
		if joined {
			path = value
		} else if i+1 < len(args) {
			path = args[i+1]
		}
	}
	return path
}

// ReadNode reads the config at root and all that it imports, as containerd does.
func ReadNode(release plan.Release, root string) (plan.Node, error) {
	node := plan.Node{Release: release, Config: root, Files: map[string]string{}}
	for queue := []string{root}; len(queue) > 0; queue = queue[1:] {
		path := queue[0]
		if slices.Contains(node.Loaded, path) {
			continue
		}
		node.Loaded = append(node.Loaded, path)
		if found, err := readInto(node.Files, path); err != nil {
			return node, err
		} else if !found && (path != root || node.Rendered()) {
			return node, fmt.Errorf("containerd's config needs %s, which does not exist, so containerd would not start again", path)
		}
		for _, name := range plan.Imports(release, path, node.Files[path]) {
			matches := []string{name}
			if strings.Contains(name, "*") {
				matches, _ = filepath.Glob(name)
			}
			queue = append(queue, matches...)
		}
	}
	for _, path := range node.Related() {
		if _, err := readInto(node.Files, path); err != nil {
			return node, err
		}
	}
	return node, nil
}

func readInto(files map[string]string, path string) (found bool, err error) {
	text, err := Read(path, MaxText)
	if err != nil {
		return false, fmt.Errorf("reading containerd's config: %w", err)
	}
	if text != nil {
		files[path] = *text
	}
	return text != nil, nil
}
