.PHONY: generate-api check-api record-release

# hack/protogen/go.mod pins the compiler and both generators.
protogen = cd hack/protogen && GOARCH= $(GO) run . $(CURDIR) shim/api/reap.proto

generate-api: ## Regenerate shim/api from its protobuf definition
	$(protogen) $(CURDIR)/shim/api

check-api: ## Fail if shim/api is out of date
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && ($(protogen) "$$fresh") && \
	for file in "$$fresh"/*; do diff -u "shim/api/$${file##*/}" "$$file" || exit; done

record-release: root test-tools ## Write the golden files of a line of hack/releases with its own programs (RELEASE=name)
	REAPSHIM_TEST_TOOLS=$(TOOLS) REAPSHIM_TEST_RECORD=$(or $(RELEASE),$(error RELEASE must name a line of hack/releases)) \
		$(GO) test -count=1 -run Release ./integration/reapctl ./integration/install
