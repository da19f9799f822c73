.PHONY: bench-collect

bench-collect: ## Measure stop length, collection of 1,000 and 10,000 zombies, and what a parent notices (root)
	$(GO) test -run '^$$' -bench 'Collect|Stop' -benchtime 3x ./runtime/collect
	$(GO) test -run '^$$' -bench SideEffects -benchtime 1x -timeout 20m ./runtime/collect
