.PHONY: generate-api check-api record-release

# hack/protogen/go.mod pins the compiler and both generators.
protogen = cd hack/protogen && GOARCH= $(GO) run . $(CURDIR) shim/api/reap.proto

generate-api: ## Regenerate shim/api from its protobuf definition
	$(protogen) $(CURDIR)/shim/api

check-api: ## Fail if shim/api is out of date
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && ($(protogen) "$$fresh") && \
	for file in "$$fresh"/*; do diff -u "shim/api/$${file##*/}" "$$file" || exit; done

record-release: root test-tools ## Store what a release prints and installs, for the tests (RELEASE=name RELEASE_BIN=its bin/)
	$(if $(and $(RELEASE),$(RELEASE_BIN)),,$(error give RELEASE and RELEASE_BIN, as docs/dev/tests.md shows))
	REAPSHIM_TEST_TOOLS=$(TOOLS) REAPSHIM_TEST_RECORD=$(RELEASE) \
	REAPSHIM_TEST_SHIM=$(abspath $(RELEASE_BIN))/containerd-shim-reap-v2 REAPSHIM_TEST_REAPCTL=$(abspath $(RELEASE_BIN))/reapctl \
		$(GO) test -count=1 -p 1 -run EachRelease ./integration/reapctl ./integration/install
