# Packages, and the checks before a release. The Makefile includes this.

HOST_ARCH := $(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
GOVULNCHECK_VERSION := v1.11.0

DIST_WORK := .tools/dist
DEBIAN_ROOT := $(DIST_WORK)/debian.tar.gz
IMAGE := $(DIST_WORK)/caisson.oci.tar
GOVULNCHECK := .tools/govulncheck-$(GOVULNCHECK_VERSION)/govulncheck
PROGRAMS := $(GVISOR) $(CAISSON) $(addprefix $(BIN)/,runc caisson-vm caisson-pod caisson-wasm quickjs.wasm)
CC_amd64 := x86_64-linux-gnu-gcc
CC_arm64 := aarch64-linux-gnu-gcc

.PHONY: dist image programs test-dist vulncheck

dist: programs $(DIST_WORK)/licences $(DIST_WORK)/oci $(DEBIAN_ROOT) ## Build tarballs, .debs and an OCI image into dist/; PLATFORMS picks some
	@rm -rf dist && mkdir dist
	@$(MAKE) --no-print-directory $(addprefix dist-,$(PLATFORMS))
	@cd dist && sha256sum -- * >SHA256SUMS && ls -sh1

programs: $(PROGRAMS)

image: $(IMAGE) ## Build only the OCI image, into .tools/dist/caisson.oci.tar

$(IMAGE): $(PROGRAMS) $(DIST_WORK)/licences $(DIST_WORK)/oci $(DEBIAN_ROOT) packaging/pack.sh packaging/production.yaml
	@ONLY_IMAGE=$@ packaging/pack.sh '$(VERSION)' linux $(HOST_ARCH) $(BIN) $(STAGE) $(DEBIAN_ROOT)

# $(call cross,OS,ARCH,TARGET) builds for another machine, below DIST_WORK.
cross = $(MAKE) --no-print-directory $(3) GOOS=$(1) GOARCH=$(2) CC=$(CC_$(2)) \
	BIN=$(DIST_WORK)/$(1)-$(2)/bin STAGE=$(DIST_WORK)/$(1)-$(2)/stage

dist-linux-$(HOST_ARCH): FORCE
	@packaging/pack.sh '$(VERSION)' linux $(HOST_ARCH) $(BIN) $(STAGE) $(DEBIAN_ROOT)

dist-linux-%: FORCE
	@scripts/install-packages.sh dist-$*
	+@$(call cross,linux,$*,programs)
	@packaging/pack.sh '$(VERSION)' linux $* $(DIST_WORK)/linux-$*/bin $(DIST_WORK)/linux-$*/stage

dist-darwin-%: FORCE
	+@$(call cross,darwin,$*,$(DIST_WORK)/darwin-$*/bin/caisson)
	@packaging/pack.sh '$(VERSION)' darwin $* $(DIST_WORK)/darwin-$*/bin

$(DIST_WORK)/licences $(DIST_WORK)/oci: $(DIST_WORK)/%: go.mod $(wildcard packaging/*/*.go) packaging/licences/quickjs.txt
	@$(GO_BUILD) -o $@ ./packaging/$*
	@touch $@

# Made anew each day, for Debian's security updates.
$(DEBIAN_ROOT): packaging/debian-root.sh packaging/deb/control $(STAMPS)/day | $(STAMPS)/setup
	@echo "Building the image's Debian"
	@mkdir -p $(@D)
	@scripts/as-root.sh packaging/debian-root.sh >$@

test-dist: dist test-tools ## Install and run the packages, the image and a clone, in private roots (slow; needs root)
	@scripts/install-packages.sh test-dist
	bin/caisson template build
	$(VENV)/bin/pytest --timeout=3600 -o python_files='check_*.py' test/dist

test-lab: PLATFORMS = linux-amd64
test-lab: dist

vulncheck: $(GOVULNCHECK) bin/runc ## Look for known vulnerabilities in Caisson, gVisor and runc; VULNDB names a copy of the database
	@scripts/vulncheck.sh $(GOVULNCHECK) $(if $(VULNDB),-db '$(VULNDB)')

$(GOVULNCHECK):
	@GOBIN="$(CURDIR)/$(@D)" CGO_ENABLED=0 go install golang.org/x/vuln/cmd/govulncheck@$(GOVULNCHECK_VERSION)
