# Tests under qemu, for what the machine itself may lack: cgroup v2, arm64,
# AppArmor, and a kernel that criu knows. See docs/conformance.md.

VM_ARCH ?= amd64 arm64

.PHONY: vm-image

vm-image: ## Build the qemu guests and .tools/bin/vmrun (VM_ARCH=arm64 for one)
	$(foreach arch,$(VM_ARCH),hack/vm-image.sh $(TOOLS) $(arch) &&) true
	GOARCH= $(GO) build -o $(TOOLS)/bin/ ./integration/vm/vmrun
