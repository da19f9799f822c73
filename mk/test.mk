.PHONY: test test-containerds test-tools demo root

# Most of a suite's time goes in waiting, so more tests than cores run at once.
TEST_FLAGS ?= -parallel 8 -timeout $(if $(LONG),60m,15m)
AS_BUILT    = REAPSHIM_TEST_TOOLS=$(TOOLS) REAPSHIM_TEST_SHIM=$(abspath $(BIN))/containerd-shim-reap-v2 REAPSHIM_TEST_REAPCTL=$(abspath $(BIN))/reapctl

# -short samples the long tables, and the tag "long" adds the tests that take minutes.
test: root test-tools build ## Run the unit tests and the quick suites (LONG=1 adds the slow tests; PKG, RUN, ARGS choose)
	$(AS_BUILT) \
		$(GO) test -count=1 $(if $(LONG),-tags long,-short) $(TEST_FLAGS) -run '$(value RUN)' $(PKG) $(ARGS)

CONTAINERDS       ?= 2.3 2.1 2.0
CONTAINERD_SUITES ?= compat orphans parity collector reapctl

test-containerds: root test-tools build ## Run the quick suites on the releases of containerd that `make test` leaves out (CONTAINERDS, CONTAINERD_SUITES choose)
	TOOLS=$(TOOLS) hack/tools.sh $(CONTAINERDS:%=containerd-%)
	@failed=; for version in $(CONTAINERDS); do \
		$(TOOLS)/containerd/$$version/containerd --version; \
		REAPSHIM_TEST_CONTAINERD=$$version $(AS_BUILT) \
			$(GO) test -count=1 $(TEST_FLAGS) $(CONTAINERD_SUITES:%=./integration/%) || failed="$$failed $$version"; \
	done; [ -z "$$failed" ] || { echo "Failed on containerd$$failed" >&2; exit 1; }

test-tools: ## Fetch the programs that the tests run
	TOOLS=$(TOOLS) hack/tools.sh test
	$(GO) mod download

demo: root shim ## Run the same leaking containers under the stock shim, tini and reapshim
	@TOOLS=$(TOOLS) hack/tools.sh demo
	@REAPSHIM_TEST_TOOLS=$(TOOLS) REAPSHIM_TEST_SHIM=$(abspath $(BIN))/containerd-shim-reap-v2 \
		$(GO) run ./integration/demo

root:
	@[ "$$(id -u)" = 0 ] || { echo "This runs a private containerd, which needs root: sudo env PATH=\"\$$PATH\" make $(MAKECMDGOALS)" >&2; exit 1; }
	@command -v $(GO) >/dev/null || { echo "This needs Go, which is not on PATH." >&2; exit 1; }
