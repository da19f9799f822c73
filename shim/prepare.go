package shim

import (
	"fmt"
	"path/filepath"
	"strings"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/api/types/runc/options"

	"github.com/reapshim/reapshim/runtime/inject"
	"github.com/reapshim/reapshim/runtime/settings"
)

// prepare finds c's settings and, if they and the spec allow, puts the init into
// the bundle. It returns an error only if a checkpoint's init cannot be restored;
// after any other the container is left as it is.
func (c *container) prepare(r *taskapi.CreateTaskRequest) error {
	bundle, err := inject.ReadBundle(r.Bundle)
	if err != nil {
		c.state.decision = inject.Leave(inject.Failed, "cannot read the spec: "+err.Error())
		return nil
	}
	bundle.OwnRootfs = len(r.Rootfs) > 0
	c.sandbox = inject.IsSandbox(bundle.Spec)
	if bundle.Spec.Linux != nil {
		c.cgroupsPath = bundle.Spec.Linux.CgroupsPath
	}
	c.specRead = true
	c.annotations = settings.Relevant(bundle.Spec.Annotations)

	config, configErr := nodeConfig.Load()
	if configErr != nil {
		c.configError = describeConfigError(configErr)
		c.state.decision = inject.Leave(inject.BadNodeConfig, "acting as the stock shim: "+c.configError)
	} else {
		c.settings = config.Resolve(bundle.Spec.Annotations)
	}

	switch {
	case r.Checkpoint != "":
		// Ignore the settings: CRIU needs the init that the checkpoint was taken with.
		if c.init, c.state.decision, err = inject.Restore(bundle, r.Checkpoint); err != nil {
			return fmt.Errorf("reapshim: restore the init of %s: %w", r.ID, err)
		}
	case configErr == nil:
		c.inject(bundle, r, !isNodeDefault() || config.AsksForInit(bundle.Spec.Annotations))
	}
	return nil
}

func (c *container) inject(bundle *inject.Bundle, r *taskapi.CreateTaskRequest, asked bool) {
	c.state.decision = inject.Decide(bundle, c.settings)
	if !c.state.decision.Injected {
		return
	}
	if binary := runtimeBinary(r); isSandboxRuntime(binary) {
		c.state.decision = inject.Leave(inject.Unsupported, "the runtime "+binary+" hides the container's processes from the host")
		return
	}
	// This check comes last, because its message advises asking for the init. That
	// would not help a container that one of the checks above has ruled out.
	if !asked {
		c.state.decision = inject.Leave(inject.NotAsked, "reapshim runs it as the node's default, and it did not ask for the init: the RuntimeClass reap or the annotation reapshim/init would")
		return
	}
	var err error
	if c.init, err = inject.Put(bundle, c.settings); err != nil {
		c.state.decision = inject.Leave(inject.Failed, "cannot put the init in: "+err.Error())
	}
}

// runtimeBinary returns the OCI runtime that r names, or "" for runc.
func runtimeBinary(r *taskapi.CreateTaskRequest) string {
	var runc options.Options
	_ = r.GetOptions().UnmarshalTo(&runc) // there may be none, and upstream refuses bad ones
	return runc.BinaryName
}

// isSandboxRuntime knows gVisor and Kata. Under others like them Inspect leaves
// the init to exec the workload in place.
func isSandboxRuntime(binary string) bool {
	name := filepath.Base(binary)
	return strings.HasPrefix(name, "runsc") || strings.HasPrefix(name, "kata")
}
