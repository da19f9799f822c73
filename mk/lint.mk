LINT_VERSION := 2.12.2
LINT         := $(TOOLS)/bin/golangci-lint

.PHONY: lint vet

# Both spend much of their time collecting garbage.
lint vet: export GOGC ?= 400

# The linter caches findings by a file's content but with its full path. Read
# from another checkout, they match none of the exclusions in .golangci.yml, so
# each checkout has a cache of its own.
lint: $(LINT) ## Run golangci-lint on all code, tests too
	GOLANGCI_LINT_CACHE='$(TOOLS)/lint-cache$(CURDIR)' $(LINT) run ./...

# Vet compiles all that the code imports. Nothing else uses those builds on the
# other architecture, so they are not optimised, and leave out the test harness.
vet: ## Run go vet for amd64 and arm64
	GOARCH=$(GOARCH) $(GO) vet ./...
	GOARCH=$(if $(filter arm64,$(GOARCH)),amd64,arm64) $(GO) vet -gcflags='all=-N -l -dwarf=false' $$($(GO) list ./... | grep -v /integration/)

# conda-forge's build saves compiling it, where micromamba is at hand.
$(LINT):
	mkdir -p $(@D)
	if command -v micromamba >/dev/null && \
		micromamba create -q -y -p $(TOOLS)/lint -c conda-forge golangci-lint=$(LINT_VERSION); then \
		cp $(TOOLS)/lint/bin/golangci-lint $@; \
	else \
		GOARCH= GOBIN=$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); \
	fi
