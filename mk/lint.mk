LINT_VERSION := 2.12.2
LINT         := $(TOOLS)/bin/golangci-lint

.PHONY: lint vet

lint: $(LINT) ## Run golangci-lint on all code, tests too
	$(LINT) run ./...

vet: ## Run go vet for amd64 and arm64, and on the part of reapctl that macOS gets
	GOARCH=amd64 $(GO) vet ./...
	GOARCH=arm64 $(GO) vet ./...
	GOOS=darwin GOARCH=amd64 $(GO) vet ./cmd/reapctl
	GOOS=darwin GOARCH=arm64 $(GO) vet ./cmd/reapctl

# conda-forge's build saves compiling it, where micromamba is at hand.
$(LINT):
	mkdir -p $(@D)
	if command -v micromamba >/dev/null && \
		micromamba create -q -y -p $(TOOLS)/lint -c conda-forge golangci-lint=$(LINT_VERSION); then \
		cp $(TOOLS)/lint/bin/golangci-lint $@; \
	else \
		GOARCH= GOBIN=$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); \
	fi
