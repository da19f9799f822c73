PREFIX ?= /usr/local
DIST   ?= dist

DIST_ARCHES  ?= amd64 arm64
DIST_GOFLAGS ?= -trimpath
DIST_URL     ?=
KREW_VERSION := v0.4.3
NFPM_VERSION := v2.48.0
NFPM         ?= $(or $(shell command -v nfpm),$(TOOLS)/bin/nfpm)

PROGRAMS := containerd-shim-reap-v2 reapctl

.PHONY: install uninstall dist

# It builds only what is missing, because sudo's PATH seldom holds Go. The
# rename leaves running shims on their old file, and never a half-written one.
install: $(if $(filter-out $(wildcard $(BIN)/*),$(PROGRAMS:%=$(BIN)/%)),build) ## Copy what `make` built to $DESTDIR$PREFIX/bin
	install -d '$(DESTDIR)$(PREFIX)/bin'
	@set -e; for program in $(PROGRAMS); do \
		target='$(DESTDIR)$(PREFIX)/bin/'$$program; \
		install -m 755 '$(BIN)/'$$program "$$target.new"; \
		mv -f "$$target.new" "$$target"; \
		echo "installed $$target"; \
	done

uninstall: ## Remove what `make install` copied, unless this node still runs it
	$(if $(DESTDIR),,sh contrib/packaging/preremove.sh remove '$(PREFIX)/bin')
	rm -f $(PROGRAMS:%='$(DESTDIR)$(PREFIX)/bin/%')

dist: $(NFPM) ## Build tarballs, packages, the image, the chart, kubectl-reap and its krew manifest into dist/
	@set -e; for arch in $(DIST_ARCHES); do \
		GOFLAGS='$(GOFLAGS) $(DIST_GOFLAGS)' $(MAKE) --no-print-directory build \
			GOARCH=$$arch VERSION='$(VERSION)' BIN='$(DIST)/build/'$$arch; \
		GOFLAGS='$(GOFLAGS) $(DIST_GOFLAGS)' GOOS=darwin $(MAKE) --no-print-directory reapctl \
			GOARCH=$$arch VERSION='$(VERSION)' BIN='$(DIST)/build/darwin-'$$arch; \
	done
	GO='$(GO)' NFPM='$(NFPM)' DIST_URL='$(DIST_URL)' contrib/packaging/package.sh '$(VERSION)' '$(DIST)' $(DIST_ARCHES)

$(TOOLS)/bin/nfpm:
	GOARCH= GOBIN='$(TOOLS)/bin' $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# The tests of `make dist` install the plugin with krew.
test-dist: $(TOOLS)/bin/krew

$(TOOLS)/bin/krew:
	GOARCH= GOBIN='$(TOOLS)/bin' $(GO) install sigs.k8s.io/krew/cmd/krew@$(KREW_VERSION)
