package host

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

const selinuxfs = "/sys/fs/selinux"

// makeDirs creates the directories that path needs, with the SELinux labels that
// the node's policy gives them. They would otherwise inherit the label of /opt,
// and pass it on to the shim, which a confined containerd may then not run.
func makeDirs(path string) error {
	missing := MissingDirs(path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if _, err := os.Stat(selinuxfs + "/enforce"); err == nil && len(missing) > 0 {
		// Many a policy accepts the inherited label, so a failure here is no
		// reason to stop. The installer checks that containerd can start the shim.
		_ = exec.Command("restorecon", missing...).Run()
	}
	return nil
}

// SELinuxAllows asks the loaded policy whether the label source has a permission
// on an object with the label target. Nothing is attempted, so no denial is
// logged. The error is EINVAL if the policy does not know one of the labels.
func SELinuxAllows(source, target, class, permission string) (bool, error) {
	classNumber, err := selinuxNumber(class + "/index")
	if err != nil {
		return false, err
	}
	bit, err := selinuxNumber(class + "/perms/" + permission) // counted from 1
	if err != nil {
		return false, err
	}
	access, err := os.OpenFile(selinuxfs+"/access", os.O_RDWR, 0)
	if err != nil {
		return false, err
	}
	defer access.Close()
	if _, err := fmt.Fprintf(access, "%s %s %d", source, target, classNumber); err != nil {
		return false, err
	}
	// See sel_write_access in the kernel's security/selinux/selinuxfs.c.
	const permissiveDomain = 1
	var allowed, unused, flags uint32
	if _, err := fmt.Fscanf(access, "%x %x %x %x %d %x", &allowed, &unused, &unused, &unused, &unused, &flags); err != nil {
		return false, fmt.Errorf("reading %s: %w", access.Name(), err)
	}
	return allowed&(1<<(bit-1)) != 0 || flags&permissiveDomain != 0, nil
}

// selinuxNumber returns the loaded policy's number for a class or a permission.
func selinuxNumber(name string) (uint64, error) {
	text, err := os.ReadFile(selinuxfs + "/class/" + name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(string(text), 10, 16)
}
