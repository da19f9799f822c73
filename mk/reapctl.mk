.PHONY: test-alerts bench-reapctl

test: $(if $(filter ./... ./integration/alerts,$(PKG)),test-alerts)

test-alerts: ## Check the alerts and the dashboard with promtool, and run the rule tests
	TOOLS=$(TOOLS) hack/prometheus.sh
	promtool=$(TOOLS)/bin/promtool && cd contrib/alerts && \
	"$$promtool" check rules reapshim.rules.yaml && "$$promtool" test rules reapshim.test.yaml && \
	{ echo 'groups: [{name: dashboard, rules: ['; \
	sed -n 's/\$$__rate_interval/5m/g; s/.*"expr": \(".*"\), "legendFormat".*/{record: panel, expr: \1},/p' ../chart/files/dashboard.json; \
	echo ']}]'; } | "$$promtool" check rules --lint=none /dev/stdin

bench-reapctl: root test-tools ## Time the agent beside 110 pods, and a storm of orphans with stalled readers
	REAPSHIM_TEST_TOOLS=$(TOOLS) $(GO) test -run '^$$' -bench . -benchtime 10x -timeout 30m ./integration/reapctl
