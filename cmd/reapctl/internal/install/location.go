package install

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/plan"
	"github.com/reapshim/reapshim/internal/datadir"
	"github.com/reapshim/reapshim/internal/shimname"
)

// No package owns this directory, so removing one cannot take the shim from
// under pods, and it is writable on distributions whose /usr is not.
const (
	defaultBinDir = "/opt/reapshim/bin"
	defaultShim   = defaultBinDir + "/" + shimname.Binary
)

// dataDir returns the data directory of k3s or rke2, or "" on any other node.
func (in *installer) dataDir() string { return plan.DataDir(in.configPath()) }

// target returns the path at which install puts the shim. On k3s and rke2 that is
// in their data directory, unless the user has chosen another place.
func (in *installer) target() string {
	if dataDir := in.dataDir(); dataDir != "" && !in.record.BinDirGiven {
		return filepath.Join(datadir.ShimDir(dataDir), shimname.Binary)
	}
	return in.record.Goal.Shim
}

// isUsualBinDir reports whether install may choose dir without --bin-dir. Any data
// directory counts, because the node's may have been moved or uninstalled since.
func isUsualBinDir(dir string) bool {
	dataDir, _ := datadir.OfBin(dir)
	return dir == defaultBinDir || dir == datadir.ShimDir(dataDir)
}

// at returns the goal with the shim at path. The path that it had stays ours:
// containerd needs that file for as long as a container runs that it started.
func at(goal plan.Goal, path string) plan.Goal {
	if goal.Shim != path {
		goal.OtherShim = goal.Shim
		goal.Shim = path
	}
	return goal
}

// moved returns the goal with the shim at its target, unless the config can be
// had only without the move: a handler that was added by hand is not ours to edit.
func (in *installer) moved(goal plan.Goal) plan.Goal {
	there := at(goal, in.target())
	node, err := in.readNode()
	if err != nil {
		return there // decide reports the error
	}
	_, errMoving := plan.Make(node, there)
	_, errStaying := plan.Make(node, goal)
	if errMoving != nil && errStaying == nil {
		return goal
	}
	return there
}

// lostShims lists the paths that started running containers, and are gone.
// containerd drops those containers at its next start.
func (in *installer) lostShims() ([]string, error) {
	users, err := in.shimUsers()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(users)), func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}), err
}

func describeLost(paths []string) string {
	return "a restart of containerd would drop running containers, because the shim that started them is gone: " + strings.Join(paths, ", ")
}

// removeUnusedLinks removes the default handler's link once no container, handler
// or config names it, as after a rollback of --default. If it cannot tell, or
// cannot remove the link, the link stays until uninstall.
func (in *installer) removeUnusedLinks() {
	goal := in.record.Goal
	if goal.Handler != plan.Active || goal.UsesLink() {
		return
	}
	users, err := in.shimUsers()
	if err != nil {
		return
	}
	node, err := in.readNode()
	if err != nil {
		return
	}
	for _, binary := range goal.Binaries() {
		link := plan.LinkTo(binary)
		used := len(users[link]) > 0 || in.containerd.Handlers.Runs(link) || len(node.Naming(link)) > 0
		if exists(link) && !used {
			_ = host.Remove(link)
		}
	}
}

// killallFinds reports whether the killall script of k3s or rke2 stops the pods
// of the shim at path.
func killallFinds(dataDir, path string) bool {
	found, ok := datadir.OfBin(filepath.Dir(path))
	return ok && found == dataDir
}
