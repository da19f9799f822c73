.PHONY: test-collect-kills bench-collect

test-collect-kills: ## Kill the ptrace helper at 1,000 random moments (root)
	$(GO) test -count=1 -v -timeout 30m -run TestKilledAtRandom ./runtime/collect -kills 1000

bench-collect: ## Measure stop length, and collection of 1,000 and 10,000 zombies (root)
	$(GO) test -run '^$$' -bench . -benchtime 3x ./runtime/collect
