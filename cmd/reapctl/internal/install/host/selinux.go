package host

import (
	"os"
	"os/exec"
	"path/filepath"
)

// makeDirs creates the directories that path needs, with the SELinux labels that
// the node's policy gives them. They would otherwise inherit the label of /opt,
// and pass it on to the shim, which a confined containerd may then not run.
func makeDirs(path string) error {
	missing := MissingDirs(path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil && len(missing) > 0 {
		// Many a policy accepts the inherited label, so a failure here is no
		// reason to stop. The installer checks that containerd can start the shim.
		_ = exec.Command("restorecon", missing...).Run()
	}
	return nil
}
