.PHONY: k8s-tools test-k8s test-k8s-quick test-dist

K8S_TEST = REAPSHIM_TEST_TOOLS='$(TOOLS)' $(GO) test -count=1 -tags k8s -timeout 60m -parallel 4 $(TESTFLAGS)

# The private node has no network, so the modules are fetched first.
k8s-tools:
	TOOLS='$(TOOLS)' hack/tools.sh runc busybox-static containernetworking-plugins iptables iproute2 systemd containerd-2.4
	hack/k8s-tools.sh '$(TOOLS)'
	$(GO) mod download

test-k8s-quick: k8s-tools ## Install the chart onto a real Kubernetes node in both modes, and run the main job
	$(K8S_TEST) -run 'AStockNode|Values' ./integration/kube

test-k8s: k8s-tools ## Run every test that needs real Kubernetes, test-dist included
	TOOLS='$(TOOLS)' hack/tools.sh containerd-2.2 containerd-1.7 gcc libc6-dev musl-tools
	$(K8S_TEST) ./integration/kube
	$(K8S_TEST) -run SystemdDriver ./integration/collector
	$(MAKE) test-dist

test-dist: k8s-tools $(NFPM) ## Install, upgrade, push and run what `make dist` builds
	TOOLS='$(TOOLS)' hack/tools.sh git dpkg rpm skopeo registry
	$(K8S_TEST) ./integration/dist
