# Upstream's own suites under both shims. See docs/dev/conformance.md.

# Critest, CritestOwnPID or Client, and a pattern of upstream's test names.
CONFORMANCE_SUITE ?=
CONFORMANCE_RUN   ?=

.PHONY: conformance conformance-vm

conformance: root shim ## Run critest and containerd's client tests under the stock shim and ours, and compare
	TOOLS=$(TOOLS) hack/tools.sh runc containernetworking-plugins iptables containerd-2.4
	hack/conformance-tools.sh $(TOOLS)
	$(GO) mod download
	cd integration/conformance && \
	REAPSHIM_TEST_TOOLS=$(TOOLS) REAPSHIM_TEST_SHIM=$(abspath $(BIN))/containerd-shim-reap-v2 \
		$(GO) test -tags conformance -v -timeout 90m -run '^Test($(or $(CONFORMANCE_SUITE),Critest|CritestOwnPID|Client))$$' -focus '$(value CONFORMANCE_RUN)'

conformance-vm: root ## The same for upstream's AppArmor and checkpoint tests, in the amd64 guest
	hack/conformance-tools.sh $(TOOLS)
	$(MAKE) test-vm VM_ARCH=amd64 VM_SUITE=conformance
