# Each topic keeps its targets in mk/. `make help` lists them.

GO      ?= go
GOARCH  ?= $(shell $(GO) env GOARCH)
BIN     ?= bin
TOOLS   ?= $(CURDIR)/.tools
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

MODULE  := github.com/reapshim/reapshim
LDFLAGS := -s -w -X $(MODULE)/internal/version.release=$(VERSION)

# no_grpc leaves gRPC out of containerd's API packages, as in the stock shim.
SHIM_TAGS ?= no_grpc

# These choose among the tests. Set them on make's command line; docs/dev/tests.md
# has examples.
PKG   = ./...
RUN   = .
ARGS  =
LONG  =
QUICK =

export CGO_ENABLED := 0

.DEFAULT_GOAL := build
.PHONY: build shim reapctl generate clean help

build: shim reapctl ## Build the shim and reapctl into bin/ (GOARCH=arm64 to cross-build)

shim:
	GOARCH=$(GOARCH) $(GO) build -tags '$(SHIM_TAGS)' -ldflags '$(LDFLAGS)' -o $(BIN)/ ./cmd/containerd-shim-reap-v2

reapctl:
	GOARCH=$(GOARCH) $(GO) build -ldflags '$(LDFLAGS)' -o $(BIN)/ ./cmd/reapctl

generate: ## Regenerate the init's executables from their Go source
	$(GO) generate ./runtime/pid1

clean: ## Remove what was built; fetched programs stay in .tools/
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include $(wildcard mk/*.mk)
