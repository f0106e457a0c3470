# Every target sets up what it needs. `make help` lists them.

export GOTOOLCHAIN = go1.27.3
# The runtime then has one digest, whichever folder it was built in.
export GOFLAGS += -trimpath

MAKEFLAGS += --no-builtin-rules
.DEFAULT_GOAL := build
.DELETE_ON_ERROR:

GOLANGCI_LINT_VERSION := v2.15.0
RUNC_VERSION := v1.5.3
GVISOR_VERSION := $(shell awk '$$1 == "gvisor.dev/gvisor" { print $$2 }' go.mod)
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
FUZZTIME ?= 10s
comma := ,

STAMPS := .tools/stamps
# packaging/dist.mk sets these three, with GOOS and GOARCH, to build for another machine.
BIN := bin
STAGE := .tools/stage
CC := gcc
VENV := .tools/venv
NODE_BIN := test/js/node_modules/.bin
GOLANGCI_LINT := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
WITH_NODE := PATH="$(CURDIR)/.tools/node/bin:$(CURDIR)/$(NODE_BIN):$$PATH"

PYTEST_ALL := $(WITH_NODE) $(VENV)/bin/pytest test -m "not slow" --numprocesses=3 --dist=loadfile
RACES := .tools/races

GO_BUILD := CGO_ENABLED=0 go build -buildvcs=false
# The linter runs vet. Here it would go through all of gVisor's netstack and SQLite again.
GO_TEST := go test -vet=off
GVISOR_LDFLAGS := -s -w -X gvisor.dev/gvisor/runsc/version.version=$(GVISOR_VERSION)
FREESTANDING := -O2 -s -static -nostdlib -ffreestanding -fno-stack-protector -no-pie

# Directories are listed too, so that removing a file counts as a change.
sources = $(shell find $(1) \( -name __pycache__ -o -name xterm -o -name testdata -o -name '*_test.go' \) -prune -o -print)
GO_SOURCES := go.mod go.sum $(call sources,$(wildcard client cmd internal))
XTERM := internal/console/web/terminal/xterm
KERNEL_SOURCES := $(call sources,internal/guest/kernels)

# Without the optional runsc-fd-parking, which would run with runsc's privileges beside each sandbox.
GVISOR_C := $(addprefix $(BIN)/gvisor-bin/,gvisor-sentry-prewarmer gvisor-proc-umounter)
GVISOR := $(BIN)/runsc $(BIN)/gvisor-bin/gvisor_sentry $(GVISOR_C)
CAISSON := $(addprefix $(BIN)/,caisson caisson-shim caisson-runsc guest.erofs)

.PHONY: build container microvm pod wasm setup run test test-crash test-kvm test-lab test-race test-slow test-soak test-tools test-verify lint docs bench bench-docs bench-tiers soak fuzz clean help FORCE

build: $(GVISOR) $(CAISSON) ## Build Caisson and the pinned gVisor into bin/

container: build bin/runc ## Also build runc, for the container tier

wasm: build bin/caisson-wasm bin/quickjs.wasm ## Also build the worker and fetch QuickJS, for the wasm tier

microvm: build bin/caisson-vm ## Also build and install what the microvm tier needs
	@scripts/install-packages.sh microvm

pod: build bin/caisson-pod ## Also build the launcher of the pod tier

setup: ## Install missing system packages, subordinate IDs and AppArmor profiles
	@scripts/setup.sh

run: build ## Analyse a CSV file in a sandbox, and leave a chart in out/
	bin/caisson run examples/sales/analyse.py --in examples/sales/sales.csv --out out

test: build container microvm wasm test-tools ## Run the Go tests, then the tests that drive real sandboxes
	bin/caisson template build
	CGO_ENABLED=0 $(GO_TEST) ./...
	$(PYTEST_ALL)

test-slow: build test-tools ## Run the tests that take too long for make test
	$(WITH_NODE) $(VENV)/bin/pytest test -m slow

test-lab: container ## Test cgroup v2, systemd and AppArmor in an emulated VM (slow)
	@scripts/install-packages.sh lab
	bin/caisson template build base
	test/lab/run.sh

test-kvm: microvm bin/kvmfigures test-tools ## Test and measure microVMs on KVM: FIRECRACKER=path or qemu; NESTED=1 with no KVM
	test/lab/kvm$(if $(NESTED),-nested).sh '$(FIRECRACKER)'

bin/kvmfigures: $(GO_SOURCES) test/lab/kvmfigures/main.go
	@$(GO_BUILD) -ldflags '-s -w' -o $@ ./test/lab/kvmfigures

test-crash: build test-tools ## Kill the server at random points, many times over
	CRASH_ROUNDS=60 CRASH_SEED=$${CRASH_SEED:-$$(date +%s)} $(VENV)/bin/pytest --timeout=1800 test/test_durability.py -k random_points

test-verify: build microvm ## Break each control in turn, and see that caisson verify notices
	CGO_ENABLED=0 $(GO_TEST) -tags sabotage ./internal/verify

# The next build makes bin/caisson again, without the detector.
test-race: build container microvm wasm test-tools ## Run make test's tests under the race detector, the server's code too (slow)
	bin/caisson template build
	CGO_ENABLED=1 $(GO_TEST) -race -timeout 30m ./...
	$(MAKE) RACE=1 bin/caisson
	rm -rf $(RACES) && mkdir -m 1777 $(RACES)
	GORACE='log_path=$(CURDIR)/$(RACES)/race atexit_sleep_ms=0' $(PYTEST_ALL); status=$$?; \
		! grep -rh -A60 'DATA RACE' $(RACES) && exit $$status

test-soak: build test-tools ## Try 10,000 lifecycles under kills, noisy neighbours, slow clients, a full disk and large sizes (slow; needs root)
	bin/caisson template build
	SOAK_SEED=$${SOAK_SEED:-$$(date +%s)} $(VENV)/bin/pytest --timeout=7200 test/soak

test-tools: $(STAMPS)/venv $(STAMPS)/sdk-v1 $(STAMPS)/node-modules ## Install the SDKs and test runners

lint: $(GOLANGCI_LINT) $(STAMPS)/venv $(STAMPS)/node-modules ## Run the linters and type checkers
	CGO_ENABLED=0 $(GOLANGCI_LINT) run
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy internal/guest/kernels/python
	$(VENV)/bin/mypy internal/guest/kernels/bash
	$(VENV)/bin/mypy internal/wasmguest/kernels
	$(VENV)/bin/mypy examples scripts
	$(VENV)/bin/mypy internal/verify
	$(WITH_NODE) tsc -p test/kernels/tsconfig.json
	$(WITH_NODE) tsc -p internal/console/tsconfig.json
	git ls-files -z --cached --others --exclude-standard '*.sh' '*.bash' .ci/run | xargs -0 shellcheck

docs: bin/caisson $(STAMPS)/venv ## Write the references of the commands and the API
	$(VENV)/bin/python scripts/references.py

bench: build $(STAMPS)/node-modules ## Measure speed and memory beside their baselines; PARTS=start,load for only some
	$(WITH_NODE) bin/caisson bench $(if $(PARTS),--parts=$(PARTS)) $(if $(ROUNDS),--rounds=$(ROUNDS))

bench-docs: build $(STAMPS)/node-modules ## Measure all of that, and write the figures and the chart into the docs
	$(WITH_NODE) bin/caisson bench --json >.tools/bench.json
	python3 scripts/performance.py .tools/bench.json

bench-tiers: container microvm wasm .tools/bench-inputs.tar ## Compare the tiers; MICROVM='{emulate: true}' where there is no KVM
	bin/caisson bench --rounds=$(or $(ROUNDS),20) --tiers=$(or $(TIERS),gvisor$(comma)container$(comma)wasm$(comma)microvm) \
		--microvm='$(or $(MICROVM),{})' --inputs=.tools/bench-inputs.tar

.tools/bench-inputs.tar: scripts/bench-inputs.sh | $(STAMPS)/node
	@$(WITH_NODE) $< $@

soak: test-soak test-race ## Run test-soak and test-race, and then each fuzz target for ten minutes (eight hours)
	@scripts/fuzz.sh 10m

fuzz: ## Run each Go fuzz target for FUZZTIME (10s)
	@scripts/fuzz.sh $(FUZZTIME)

clean: ## Remove what was built or installed in this checkout; built templates stay
	rm -rf bin dist out .tools $(XTERM) test/js/node_modules .mypy_cache .pytest_cache .ruff_cache

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Each of these holds a value, and is rewritten only when the value changes.
$(STAMPS)/version: VALUE = $(VERSION)$(RACE)
$(STAMPS)/gvisor: VALUE = $(GVISOR_VERSION) $(GOTOOLCHAIN)
$(STAMPS)/runc: VALUE = $(RUNC_VERSION) $(GOTOOLCHAIN)
$(STAMPS)/checkout: VALUE = $(CURDIR)
$(STAMPS)/day: VALUE = $(shell date +%F)
$(STAMPS)/npm: VALUE = $(if $(shell command -v npm),found,missing)
$(STAMPS)/version $(STAMPS)/gvisor $(STAMPS)/runc $(STAMPS)/checkout $(STAMPS)/day $(STAMPS)/npm: FORCE
	@mkdir -p $(@D)
	@echo '$(VALUE)' | cmp -s - $@ || echo '$(VALUE)' >$@

$(STAMPS)/setup: scripts/setup.sh scripts/install-packages.sh $(wildcard scripts/*apparmor*) $(STAMPS)/checkout
	@scripts/setup.sh
	@touch $@

# gVisor

$(BIN)/runsc: $(STAMPS)/gvisor | $(STAMPS)/setup
	@echo "Building gVisor $(GVISOR_VERSION); the first time takes about two minutes"
	@$(GO_BUILD) -ldflags '$(GVISOR_LDFLAGS)' -o $@ gvisor.dev/gvisor/runsc
	@touch $@

# After runsc, whose compiled packages it shares, and which downloads the module.
$(BIN)/gvisor-bin/gvisor_sentry: $(STAMPS)/gvisor internal/trace/event.go $(call sources,cmd/caisson-sentry $(addprefix internal/isolation/gvisor/,sink latepatch)) | $(BIN)/runsc
	@$(GO_BUILD) -ldflags '$(GVISOR_LDFLAGS)' -o $@ ./cmd/caisson-sentry
	@touch $@

$(BIN)/gvisor-bin/gvisor-sentry-prewarmer: SOURCE = prewarmer/prewarmer.c
$(BIN)/gvisor-bin/gvisor-proc-umounter: SOURCE = procumounter/procumounter.c
$(GVISOR_C): $(STAMPS)/gvisor | $(BIN)/runsc
	@mkdir -p $(@D)
	@$(CC) $(FREESTANDING) -o $@ "$$(go list -f '{{.Dir}}' gvisor.dev/gvisor/runsc)/$(SOURCE)"

# Without libseccomp, since the guest agent installs the filter. Go installs a program for another
# processor only below a GOPATH.
$(BIN)/runc: $(STAMPS)/runc | $(STAMPS)/setup
	@echo "Building runc $(RUNC_VERSION)"
	@GOMODCACHE="$$(go env GOMODCACHE)" GOPATH="$(CURDIR)/$(STAGE)/runc" GOBIN= CGO_ENABLED=1 \
		go install -ldflags '-s -w' -tags urfave_cli_no_docs github.com/opencontainers/runc@$(RUNC_VERSION)
	@mkdir -p $(@D) && mv -f "$$(find $(STAGE)/runc/bin -type f)" $@
	@touch $@

# Caisson. Outputs are staged, and replace those in bin/ only when they differ, because snapshots and
# running servers refer to the files there.

$(STAGE)/caisson: STAMP = -X github.com/caisson-sandbox/caisson/internal/cli.version=$(VERSION)
$(STAGE)/caisson: $(STAMPS)/version $(STAMPS)/xterm
ifdef RACE
$(STAGE)/caisson: GO_BUILD = CGO_ENABLED=1 go build -buildvcs=false -race
endif
$(STAGE)/caisson-runsc: STAMP = -X gvisor.dev/gvisor/runsc/version.version=$(GVISOR_VERSION)
$(STAGE)/caisson $(STAGE)/caisson-shim $(STAGE)/caisson-runsc $(STAGE)/caisson-guest $(STAGE)/caisson-vm $(STAGE)/caisson-pod $(STAGE)/caisson-wasm: $(GO_SOURCES) | $(STAMPS)/setup
	@echo "Building $(@F)"
	@$(GO_BUILD) -ldflags '-s -w $(STAMP)' -o $@ ./cmd/$(@F)
	@touch $@

$(STAGE)/guest.erofs: scripts/build-guest-image.sh $(STAGE)/caisson-guest $(KERNEL_SOURCES)
	@scripts/build-guest-image.sh $(STAGE)/caisson-guest internal/guest/kernels $@

# A plain build does without npm, and then has no terminal in the console. Tests and packages need one.
$(STAMPS)/npm: | $(if $(filter test% dist image cluster-tools,$(MAKECMDGOALS)),$(STAMPS)/test-packages)

$(STAMPS)/xterm: scripts/fetch-xterm.sh $(STAMPS)/npm
	@scripts/fetch-xterm.sh $(XTERM)
	@touch $@

$(BIN)/quickjs.wasm: scripts/fetch-quickjs.sh | $(STAMPS)/node
	@$(WITH_NODE) scripts/fetch-quickjs.sh $@

$(CAISSON) $(BIN)/caisson-vm $(BIN)/caisson-pod $(BIN)/caisson-wasm: $(BIN)/%: $(STAGE)/%
	@cmp -s $< $@ || { mkdir -p $(@D) && cp $< $@.new && chmod a+rX $@.new && mv -f $@.new $@; }

# Tools for tests and linters

$(STAMPS)/test-packages: scripts/install-packages.sh | $(STAMPS)/setup
	@scripts/install-packages.sh test
	@touch $@

$(STAMPS)/venv: test/requirements.txt
$(STAMPS)/sdk-v1: test/requirements-sdk-v1.txt
$(STAMPS)/venv $(STAMPS)/sdk-v1: $(STAMPS)/checkout | $(STAMPS)/test-packages
	@echo "Installing $(filter %.txt,$^) into .tools/$(@F)"
	@python3 -m venv --clear .tools/$(@F)
	@.tools/$(@F)/bin/pip install --quiet --disable-pip-version-check --no-deps -r $(filter %.txt,$^)
	@touch $@

$(STAMPS)/node: scripts/install-node.sh $(STAMPS)/checkout | $(STAMPS)/test-packages
	@scripts/install-node.sh .tools/node
	@touch $@

$(STAMPS)/node-modules: test/js/package.json test/js/package-lock.json | $(STAMPS)/node
	@echo "Installing test/js/node_modules"
	@$(WITH_NODE) npm ci --prefix test/js --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

# From source, because it must be built by a Go at least as new as the one that it checks, and the
# packaged ones are not. Most of it is linters that are switched off, which need not be optimised.
$(GOLANGCI_LINT):
	@echo "Building golangci-lint $(GOLANGCI_LINT_VERSION); this is done once"
	@GOBIN="$(CURDIR)/$(@D)" CGO_ENABLED=0 go install -ldflags '-s -w' -gcflags 'github.com/...=-N -l -dwarf=false' \
		github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

include packaging/dist.mk test/cluster/cluster.mk
