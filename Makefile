# docs/development.md describes the targets and their variables.

# The latest tag or, failing that, a version like Go's, which grows with each commit.
VERSION := $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || \
	TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h 2>/dev/null || echo v0.0.0)
PREFIX ?= /usr/local
KILLS ?= 200
LIFE ?= 80
SEED ?= random

MODULE := github.com/warden/warden
LINT := .cache/bin/golangci-lint
NFPM := .cache/bin/nfpm
SDK := .cache/sdk/node_modules
AS_ROOT := $(CURDIR)/scripts/as-root

# Every target compiles with the same flags, so all share Go's build cache. The
# tag leaves checkpointing with CRIU out of libcontainer.
export WARDEN_TAGS := runc_nocriu
export GOFLAGS := $(shell go env GOFLAGS) -trimpath -tags=$(WARDEN_TAGS)

BUILD_PACKAGES := gcc libc6-dev
RUN_PACKAGES := iptables e2fsprogs
HARNESS_PACKAGES := $(RUN_PACKAGES) iproute2 util-linux busybox-static
TEST_PACKAGES := $(HARNESS_PACKAGES) btrfs-progs conntrack crun curl default-jre-headless dnsmasq-base etcd-server ipset iputils-ping nftables openssl podman procps python3 rsync sudo tmux umoci xfsprogs
ROOTFS_PACKAGES := debootstrap debian-archive-keyring
VM_PACKAGES := qemu-system-x86

# Tests and tools take the programs from here instead of building them as root.
export WARDEN_TEST_BIN := $(CURDIR)/bin

# Property tests try the same cases on every run.
export RAPID_SEED ?= 1
export RAPID_NOFAILFILE := 1

.PHONY: build generate lint check packages precompile fixtures guest test test-vm test-package test-upgrade test-power-cut demo fleet-demo sandbox-demo chaos bench bench-vm stage install deb clean
.NOTPARALLEL:

build:
	@scripts/need $(BUILD_PACKAGES)
	go build -ldflags '-s -w -X $(MODULE)/internal/version.release=$(VERSION)' -o bin/ ./cmd/...

generate:
	go generate ./...

lint: $(LINT)
	@scripts/need $(BUILD_PACKAGES)
	go vet ./...
	$(LINT) run
	go run ./scripts/apicheck

# lint has run go vet, so go test need not run it again.
check: lint
	go test -vet=off $$(scripts/test-packages no-root)

test: build fixtures
	@scripts/need $(TEST_PACKAGES)
	go test -race -vet=off -count=1 -timeout=30m -exec "'$(AS_ROOT)'" -run '$(value RUN)' $(TEST_FLAGS) $(or $(PKG),./...)

test-vm: build guest
	@scripts/need $(VM_PACKAGES)
	scripts/vm/test '$(PKG)' -test.run='$(value RUN)' $(if $(value RUN),,-test.skip="^($$(paste -sd'|' scripts/vm/slow-tests))\$$") $(TEST_FLAGS:-%=-test.%)

test-upgrade: build .cache/release-c44dd90
	@scripts/need $(HARNESS_PACKAGES)
	go test -tags=$(WARDEN_TAGS),upgrade -race -vet=off -count=1 -exec "'$(AS_ROOT)'" -run FirstRelease $(TEST_FLAGS) ./integration

test-package: deb guest
	@scripts/need $(VM_PACKAGES)
	scripts/vm/boot dist scripts/vm/test-package

test-power-cut: build guest .cache/power-cut
	@scripts/need $(VM_PACKAGES)
	scripts/power-cut/run .cache/power-cut

# $(call tool,NAME,PACKAGES) builds scripts/NAME as the caller and runs it as root.
define tool
	@scripts/need $(HARNESS_PACKAGES) $(2)
	@go build -o .cache/tools/ ./scripts/$(1)
	@scripts/as-root .cache/tools/$(1) $(FLAGS)
endef

demo: build
	$(call tool,demo)

fleet-demo: build
	$(call tool,fleet-demo,etcd-server)

sandbox-demo: build $(SDK)
	$(call tool,sandbox-demo)

chaos: export WARDEN_CHAOS_KILLS := $(KILLS)
chaos: export WARDEN_CHAOS_LIFE := $(LIFE)
chaos: export WARDEN_CHAOS_SEED := $(SEED)
chaos: build
	@scripts/need $(HARNESS_PACKAGES)
	go test -vet=off -count=1 -timeout=0 -exec "'$(AS_ROOT)'" -run '^TestChaos$$' -v ./integration

bench: build
	$(call tool,bench,crun runc podman)

bench-vm: build guest
	@scripts/need $(VM_PACKAGES) crun runc
	@go build -o .cache/tools/ ./scripts/bench
	scripts/vm/bench $(FLAGS)

stage: build
	scripts/stage .cache/stage '$(PREFIX)'

install: stage
	@$(if $(DESTDIR),,scripts/need $(RUN_PACKAGES))
	scripts/install .cache/stage '$(DESTDIR)' '$(PREFIX)'

deb: override PREFIX := /usr
deb: stage $(NFPM)
	rm -f dist/warden_*.deb && mkdir -p dist
	VERSION='$(VERSION)' ARCH=$$(go env GOARCH) GLIBC=$$(getconf GNU_LIBC_VERSION | cut -d' ' -f2) \
		$(NFPM) package --config packaging/nfpm.yml --packager deb --target dist/

packages:
	@scripts/need $(BUILD_PACKAGES) $(TEST_PACKAGES) $(ROOTFS_PACKAGES) $(VM_PACKAGES)

# CI runs this while it waits for the guest. It compiles what make test will link.
precompile: $(NFPM)
	go list -race -export -deps -test ./... >/dev/null

fixtures: .cache/images $(SDK) | .cache/debian

guest: .cache/vm/root.img

.cache/debian:
	@scripts/need $(ROOTFS_PACKAGES)
	@mkdir -p .cache
	scripts/as-root scripts/debian-rootfs $@ iputils-ping

.cache/services: | .cache/debian
	scripts/as-root scripts/services/tree $@ .cache/debian

.cache/images: scripts/services/images $(wildcard scripts/services/*-entrypoint) | .cache/services
	@scripts/need umoci
	scripts/as-root scripts/services/images $@ .cache/services

.cache/power-cut: scripts/power-cut/image scripts/services/postgres-entrypoint | .cache/services
	scripts/as-root scripts/power-cut/image $@ .cache/services

.cache/vm/root.img: scripts/vm/image scripts/vm/packages scripts/vm/guest.service | .cache/debian
	@scripts/need e2fsprogs
	@mkdir -p $(@D)
	scripts/as-root scripts/vm/image $(@D) .cache/debian

# E2B's SDK needs a newer Node than Debian 12 has, so that is not installed here.
$(SDK): $(addprefix examples/sandbox/,package.json package-lock.json .npmrc)
	@command -v npm >/dev/null || { echo "Install Node 20.18 or later, with npm." >&2; exit 1; }
	mkdir -p $(@D) && cp $^ $(@D)
	npm ci --prefix $(@D) --no-audit --no-fund && touch $@

.cache/release-%:
	@scripts/need $(BUILD_PACKAGES) git
	scripts/build-release $* $@

$(LINT):
	GOBIN='$(CURDIR)/$(@D)' go install -ldflags='-s -w' github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

$(NFPM):
	GOBIN='$(CURDIR)/$(@D)' go install -ldflags='-s -w' github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

clean:
	rm -rf bin dist
	[ ! -e .cache ] || scripts/as-root rm -rf --one-file-system .cache
