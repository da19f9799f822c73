.PHONY: k8s-tools test-k8s test-dist

K8S_TEST = REAPSHIM_TEST_TOOLS='$(TOOLS)' $(GO) test -count=1 -tags k8s -timeout 60m -parallel 4 $(ARGS)

# The private node has no network, so the modules are fetched first.
k8s-tools:
	TOOLS='$(TOOLS)' hack/tools.sh runc busybox-static containernetworking-plugins iptables iproute2 systemd containerd-2.4
	hack/k8s-tools.sh '$(TOOLS)'
	$(GO) mod download

test-k8s: root k8s-tools ## Run every test that needs real Kubernetes, test-dist included (QUICK=1: the first install in each mode)
ifdef QUICK
	$(K8S_TEST) -run 'AStockNode|Values' ./integration/kube
else
	TOOLS='$(TOOLS)' hack/tools.sh containerd-2.2 containerd-1.7 gcc libc6-dev musl-tools
	$(K8S_TEST) ./integration/kube
	$(K8S_TEST) -run SystemdDriver ./integration/collector
	$(K8S_TEST) -run RealAPIServer ./integration/reapctl
	$(MAKE) test-dist
endif

test-dist: k8s-tools $(NFPM) ## Install, upgrade, push and run what `make dist` builds
	TOOLS='$(TOOLS)' hack/tools.sh git dpkg rpm skopeo registry
	$(K8S_TEST) ./integration/dist
