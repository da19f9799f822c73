package node

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/node/libpod"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/runtime/settings"
)

// This file adds what each engine knows of a container: its name, its labels and
// its health check.

// These sockets are asked only for mistyped annotations, and for containers that have failed.
const (
	crioSocket       = "/run/crio/crio.sock"
	criDockerdSocket = "/run/cri-dockerd.sock"
)

// nameByContainerd names a container that has a shim.
func (b *Bundle) nameByContainerd(s spec) {
	cri := func(key string) string { return b.Annotations["io.kubernetes.cri."+key] }
	b.Engine = record.Containerd
	b.Pod = record.Pod{Namespace: cri("sandbox-namespace"), Name: cri("sandbox-name"), UID: cri("sandbox-uid")}
	b.Name = cri("container-name")
	b.SandboxID = cri("sandbox-id")
	b.Sandbox = cri("container-type") == "sandbox"
	switch {
	case b.SandboxID != "":
	case b.Annotations["nerdctl/namespace"] != "":
		b.Engine = record.Nerdctl
		b.Name = b.Annotations["nerdctl/name"]
	default:
		b.nameByDocker(s)
	}
}

// dockerConfig is a container's config.v2.json. Reading that needs no answer from dockerd.
type dockerConfig struct {
	Name   string
	Config struct {
		Labels      map[string]string
		Healthcheck struct{ Test []string }
	}
}

func (b *Bundle) nameByDocker(s spec) {
	var c dockerConfig
	read := func(dir, id string, into *dockerConfig) error {
		return b.view.decode(filepath.Join(dir, "containers", filepath.Base(id), "config.v2.json"), into)
	}
	dirs := dockerDirs(s)
	i := slices.IndexFunc(dirs, func(dir string) bool { return read(dir, b.ID, &c) == nil })
	if i < 0 {
		if b.Namespace == "moby" || strings.HasPrefix(b.Namespace, "moby-") {
			b.Engine = record.Docker
			b.labelsErr = errors.New("found no config.v2.json of Docker's for it")
		}
		return
	}
	b.Engine = record.Docker
	name := strings.TrimPrefix(c.Name, "/")
	// An image can bring any label along, but not a name.
	kind := c.Config.Labels["io.kubernetes.docker.type"]
	if kind == "" || b.view.uid != 0 || !b.nameByKubelet(name, c.Config.Labels["io.kubernetes.sandbox.id"]) {
		b.Name = name
		b.addLabels(c.Config.Labels)
		b.healthcheck = c.Config.Healthcheck.Test
		return
	}

	// cri-dockerd keeps a pod's annotations among the labels of its sandbox.
	b.cri = criDockerdSocket
	var sandbox dockerConfig
	b.labelsErr = read(dirs[i], b.SandboxID, &sandbox)
	for label, value := range sandbox.Config.Labels {
		if name, ok := strings.CutPrefix(label, "annotation."); ok && strings.HasPrefix(name, settings.AnnotationPrefix) {
			b.Annotations[name] = value
		}
	}
}

// dockerDirs returns where Docker's data directory may be. The container's /etc/hosts
// and its like come from there, and so does its root.
func dockerDirs(s spec) (dirs []string) {
	const maxDirs = 16
	for _, mount := range s.Mounts {
		if containers := filepath.Dir(filepath.Dir(mount.Source)); filepath.Base(containers) == "containers" {
			dirs = append(dirs, filepath.Dir(containers))
		}
	}
	if filepath.IsAbs(s.Root.Path) {
		dirs = append(dirs, filepath.Join(s.Root.Path, "../../.."))
	}
	dirs = slices.Compact(dirs)
	return dirs[:min(len(dirs), maxDirs)]
}

// nameByCRIO takes the pod's names from conmon's arguments. CRI-O copies all of a
// pod's annotations into the spec, so there a pod could claim to be another.
func (b *Bundle) nameByCRIO(name string) {
	b.Engine = record.CRIO
	b.Namespace = record.CRIO
	b.address = crioSocket
	if !b.nameByKubelet(name, b.Annotations["io.kubernetes.cri-o.SandboxID"]) {
		b.Annotations = nil
	}
}

// nameByKubelet reads k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT, as CRI-O and cri-dockerd
// name containers. No name in Kubernetes has an underscore.
func (b *Bundle) nameByKubelet(name, sandboxID string) bool {
	parts := strings.Split(name, "_")
	if len(parts) < 6 || parts[0] != "k8s" || slices.Contains(parts, "") {
		return false
	}
	b.Pod = record.Pod{Name: parts[2], Namespace: parts[3], UID: parts[4]}
	b.Name = parts[1]
	b.SandboxID = sandboxID
	if b.Name == "POD" {
		b.Name = ""
		b.Sandbox = true
		b.SandboxID = b.ID
	}
	b.Annotations = onlyOurs(b.Annotations)
	b.Annotations[settings.NamespaceAnnotation] = b.Pod.Namespace
	b.Annotations[settings.ContainerAnnotation] = b.Name
	return true
}

func (b *Bundle) nameByPodman(args arguments) {
	b.Engine = record.Podman
	b.Namespace = record.Podman
	b.Name = args.after("-n")
	b.Annotations = onlyOurs(b.Annotations)

	// Podman tells conmon how to call it back once the container has ended.
	var callback arguments
	for i, arg := range args[1:] {
		if args[i] == "--exit-command-arg" {
			callback = append(callback, arg)
		}
	}
	b.labelsErr = fmt.Errorf("found no database of Podman's in %q", callback.after("--root"))
	for _, dir := range []string{callback.after("--root"), callback.after("--runroot")} {
		for _, name := range []string{"db.sql", "libpod/bolt_state.db", "libpod/db.sql", "bolt_state.db"} {
			if dir != "" && b.labelsErr != nil {
				b.readPodmanDatabase(filepath.Join(dir, name))
			}
		}
	}
}

func (b *Bundle) readPodmanDatabase(path string) {
	file, err := b.view.open(path)
	if err != nil {
		return
	}
	defer file.Close()
	config, err := libpod.Find(file, b.ID)
	b.labelsErr = err
	b.addLabels(config.Labels)
	b.healthcheck = config.Healthcheck.Test
}

// addLabels lets reapshim's labels act as annotations. A real annotation wins.
func (b *Bundle) addLabels(labels map[string]string) {
	merged := onlyOurs(labels)
	maps.Copy(merged, b.Annotations)
	b.Annotations = merged
}

// onlyOurs returns reapshim's among annotations or labels, in a new map.
func onlyOurs(all map[string]string) map[string]string {
	ours := map[string]string{}
	for name, value := range all {
		if strings.HasPrefix(name, settings.AnnotationPrefix) {
			ours[name] = value
		}
	}
	return ours
}

// probes returns the container's health check, if it has one.
func (b Bundle) probes() []record.Probe {
	if len(b.healthcheck) < 2 { // none, or "NONE"
		return nil
	}
	command := b.healthcheck[1:]
	if b.healthcheck[0] == "CMD-SHELL" {
		command = append([]string{"/bin/sh", "-c"}, command...)
	}
	return []record.Probe{{Kind: "healthcheck", Command: command}}
}
