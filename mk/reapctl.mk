.PHONY: test-alerts bench-status

test: test-alerts

test-alerts: ## Check contrib/alerts with promtool, and run its rule tests
	promtool=$$(TOOLS=$(TOOLS) hack/promtool.sh) && cd contrib/alerts && \
	"$$promtool" check rules reapshim.rules.yaml && "$$promtool" test rules reapshim.test.yaml

bench-status: root test-tools ## Time reapctl status on a node with 110 pods, beside ctr tasks ls
	REAPSHIM_TEST_TOOLS=$(TOOLS) $(GO) test -run '^$$' -bench Status -benchtime 20x -timeout 30m ./integration/reapctl
