.PHONY: test-faults test-soak test-race faults-tools

LIVES   ?= 1000
ORPHANS ?= 1000000

FAULTS := REAPSHIM_TEST_TOOLS=$(TOOLS) $(GO) test -count=1 -tags faults ./integration/faults
RACE   := $(TOOLS)/race

faults-tools:
	TOOLS=$(TOOLS) hack/tools.sh runc busybox-static gcc libc6-dev containernetworking-plugins containerd-2.4
	$(GO) mod download

# One stage of each kind of fault that needs no long wait, and every panic.
QUICK_FAULTS := TestPanic|TestShim/killed/running|TestInit/killed/creating|TestContainerd/killed/starting|TestHelper/killed$$/running|TestNodeConfig/.*/running

test-faults: root faults-tools ## Kill, fill and break things around the shim, and compare with the stock shim (RUN chooses; QUICK=1 as in CI)
ifdef QUICK
	$(FAULTS) -parallel 6 -timeout 10m -run '$(QUICK_FAULTS)'
else
	$(FAULTS) -parallel 6 -timeout 45m -run '$(value RUN)' -skip Soak
endif

test-soak: root faults-tools ## Run 1,000 containers and a million orphans through one shim
	nice -n 15 env $(FAULTS) -v -timeout 3h -run Soak -args -lives $(LIVES) -orphans $(ORPHANS)

ifdef QUICK
RACE_UNITS  = ./shim/... ./runtime/watch
RACE_SUITES = -tags faults ./integration/faults -run 'TestNoFault/.*/reap|TestMidCollection/(pause|delete)$$/.*/reap'
else
# The tests of runtime/collect start helper after helper, and under the detector
# each sleeps a second as it exits. The collector suite covers the part of that
# package that runs in the shim.
RACE_UNITS  = $$($(GO) list ./shim/... ./runtime/... | grep -v /runtime/collect)
RACE_SUITES = ./integration/orphans ./integration/parity ./integration/collector
endif

# Shims inherit GORACE from containerd. Their reports go to files, because a
# node's logs end with the node.
test-race: root $(if $(QUICK),faults-tools,test-tools) ## Run the shim's tests and suites under the race detector (QUICK=1 as in CI)
	rm -rf $(RACE)/reports
	mkdir -p $(RACE)/reports
	CGO_ENABLED=1 nice -n 15 $(GO) build -race -tags '$(SHIM_TAGS)' -o $(RACE)/ ./cmd/containerd-shim-reap-v2
	status=0; \
	CGO_ENABLED=1 nice -n 15 $(GO) test -race -count=1 -tags '$(SHIM_TAGS)' -timeout 30m $(RACE_UNITS) || status=1; \
	GORACE='log_path=$(RACE)/reports/race atexit_sleep_ms=0' REAPSHIM_TEST_TOOLS=$(TOOLS) REAPSHIM_TEST_SHIM=$(RACE)/containerd-shim-reap-v2 \
		nice -n 15 $(GO) test -count=1 -p 1 -parallel 8 -timeout 30m $(RACE_SUITES) || status=1; \
	for report in $(RACE)/reports/*; do [ ! -e "$$report" ] || { cat "$$report"; status=1; }; done; \
	exit $$status
