# Tests under qemu, for what the machine itself may lack: cgroup v2, arm64,
# AppArmor, SELinux, and a kernel that criu knows. See docs/dev/conformance.md.

VM_ARCH  ?= amd64 arm64
VM_SUITE ?=
VM_RUN   ?=

.PHONY: test-vm vm-image test-vm-selinux test-vm-k8s vm-node

test-vm: vm-image ## Run suites on cgroup v2 under qemu, on amd64 and arm64 (VM_ARCH, VM_SUITE, VM_RUN choose)
	$(foreach arch,$(VM_ARCH),GOARCH=$(arch) TOOLS=$(TOOLS)/vm/$(arch) hack/tools.sh containerd-2.4 &&) true
	GOARCH= $(GO) run ./integration/vm/testvm -tools $(abspath $(TOOLS)) -arch '$(VM_ARCH)' -suite '$(VM_SUITE)' -run '$(value VM_RUN)'

vm-image: root ## Build the qemu guests, and .tools/bin/vmrun to run any command in them
	$(foreach arch,$(VM_ARCH),hack/vm-image.sh $(TOOLS) $(arch) &&) true
	GOARCH= $(GO) build -o $(TOOLS)/bin/ ./integration/vm/vmrun

test-vm-selinux: vm-node ## Install, reap, collect and uninstall in a guest that enforces SELinux
	GOARCH= $(GO) run ./integration/vm/testvm -tools $(abspath $(TOOLS)) -arch amd64 -suite selinux

test-vm-k8s: vm-node k8s-tools ## Run a Kubernetes node on cgroup v2 in a guest, and reboot it
	REAPSHIM_TEST_TOOLS='$(TOOLS)' REAPSHIM_TEST_SLOWDOWN=3 $(GO) test -count=1 -tags vm -timeout 2h -v ./integration/vm/k8s

vm-node: root
	TOOLS='$(TOOLS)' hack/tools.sh containerd-2.4
	hack/vm-image.sh $(TOOLS) node
