# The tests on Kubernetes. The Makefile includes this.

NETWORK_POLICIES_VERSION := v0.8.0

# To use programs that are already installed, name a folder whose bin/ has what install-kubernetes.sh lists.
export CLUSTER_KUBERNETES ?= $(CURDIR)/.tools/cluster/kubernetes
NETWORK_POLICIES := .tools/cluster/addons/kube-network-policies
CLUSTER_PACKAGES = $(sort $(dir $(shell grep -rlE --include='*_test.go' '^//go:build .*\bcluster\b' ./client ./internal ./packaging)))
# The other files start their fronts and workers as plain processes.
ON_KUBERNETES = $(shell grep -lE '^from (node|release) import' test/cluster/test_*.py)
WITH_WEED = PATH="$(CURDIR)/.tools/node/bin:$(CURDIR)/$(NODE_BIN):$$PATH:$(CLUSTER_KUBERNETES)/bin"
# The single machine's tests that also run through two fronts.
THROUGH_FRONTS := sandboxes commands files ports terminals watches contexts transfers pause fork bad_input clients

.PHONY: bench-cluster cluster-tools test-cluster

test-cluster: cluster-tools container pod test-tools ## Test the chart and the cluster's faults on a Kubernetes of its own (slow; needs root)
	bin/caisson template build
	$(WITH_WEED) CGO_ENABLED=0 $(GO_TEST) -tags cluster $(CLUSTER_PACKAGES)
	$(WITH_WEED) $(VENV)/bin/pytest --timeout=900 test/cluster $(addprefix --ignore=,$(ON_KUBERNETES))
	$(WITH_WEED) $(VENV)/bin/pytest --on-cluster -m "not slow" $(THROUGH_FRONTS:%=test/test_%.py)
	test/cluster/run.sh once $(VENV)/bin/pytest -p no:cacheprovider --timeout=1800 $(ON_KUBERNETES)

bench-cluster: build ## Measure the hop through a front, and one front against simulated workers
	@scripts/install-packages.sh cluster
	@scripts/install-kubernetes.sh '$(CLUSTER_KUBERNETES)'
	bin/caisson template build
	$(WITH_WEED) CGO_ENABLED=0 $(GO_TEST) -tags cluster -timeout 30m -bench . -benchtime 1x ./test/cluster/bench

cluster-tools: $(IMAGE) $(NETWORK_POLICIES) $(STAMPS)/venv ## Install and build what test/cluster/run.sh needs
	@scripts/install-packages.sh cluster
	@scripts/install-kubernetes.sh '$(CLUSTER_KUBERNETES)'

# It enforces NetworkPolicies. Most of it is Kubernetes' client, which need not be optimised.
$(NETWORK_POLICIES):
	@echo "Building kube-network-policies $(NETWORK_POLICIES_VERSION); this is done once"
	@GOBIN="$(CURDIR)/$(@D)" CGO_ENABLED=0 go install -ldflags '-s -w' \
		$(foreach host,k8s.io github.com google.golang.org,-gcflags '$(host)/...=-N -l -dwarf=false') \
		sigs.k8s.io/kube-network-policies/cmd@$(NETWORK_POLICIES_VERSION)
	@mv $(@D)/cmd $@
