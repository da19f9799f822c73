.PHONY: bench

# ROWS is some of start,exec,output,pods,init,orphans,leaks,scale,drain,stop,rescue,flood,
# agent,status,probe. EFFORT scales the number of rounds: less for a quick look,
# more for narrower intervals.
ROWS   ?=
EFFORT ?= 1

bench: root ## Measure what reapshim costs beside the stock shim, tini and catatonit (ROWS=start,exec)
	TOOLS=$(TOOLS) hack/tools.sh runc busybox-static tini catatonit gcc libc6-dev containernetworking-plugins containerd-2.4
	$(GO) mod download
	$(GO) test -c -tags bench -o $(TOOLS)/bin/bench ./integration/bench
	REAPSHIM_TEST_TOOLS=$(TOOLS) $(TOOLS)/bin/bench -rows '$(ROWS)' -effort $(EFFORT)
