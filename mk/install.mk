.PHONY: test-install

test-install: root test-tools ## Run the installer on every kind of node, and kill it at every step
	REAPSHIM_TEST_TOOLS=$(TOOLS) $(GO) test -count=1 -timeout 30m -tags long ./integration/install
