.PHONY: test-collect-kills test-collect-grace test-collect-random bench-collect

test-collect-kills: ## Kill the ptrace helper at 1,000 random moments (root)
	$(GO) test -count=1 -v -timeout 30m -run TestKilledAtRandom ./runtime/collect -kills 1000

test-collect-grace: root test-tools ## Run a long sweep, and collect orphans, with the real grace (11 minutes)
	REAPSHIM_TEST_TOOLS=$(TOOLS) $(GO) test -count=1 -timeout 20m -tags long -run RealGrace ./integration/collector

bench-collect: ## Measure stop length, collection of 1,000 and 10,000 zombies, and what a parent notices (root)
	$(GO) test -run '^$$' -bench 'Collect|Stop' -benchtime 3x ./runtime/collect
	$(GO) test -run '^$$' -bench SideEffects -benchtime 1x -timeout 20m ./runtime/collect

test-collect-random: root test-tools ## Compare 90 random programs under the stock shim, ours and the agent (8 minutes)
	REAPSHIM_TEST_TOOLS=$(TOOLS) $(GO) test -count=1 -timeout 30m -run RandomPrograms ./integration/collector -seeds 30
