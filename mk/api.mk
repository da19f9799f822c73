.PHONY: generate-api check-api

# hack/protogen/go.mod pins the compiler and both generators.
protogen = cd hack/protogen && GOARCH= $(GO) run . $(CURDIR) shim/api/reap.proto

generate-api: ## Regenerate shim/api from its protobuf definition
	$(protogen) $(CURDIR)/shim/api

check-api: ## Fail if shim/api differs from what its protobuf definition generates
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && ($(protogen) "$$fresh") && \
	for file in "$$fresh"/*; do diff -u "shim/api/$${file##*/}" "$$file" || exit; done
