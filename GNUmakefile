PREFIX  ?= /usr/local
ARCHES  ?= amd64 arm64
VERSION ?= $(shell git describe --tags --dirty 2>/dev/null || echo 0.1.0-dev)
COMMIT  ?= $(shell git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null)

# An install for the whole system keeps its config where whorl looks by default.
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:/=)),/etc,$(PREFIX:/=)/etc)

# go-nvml's header would otherwise print pages of warnings.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

# grpcnotrace leaves out gRPC's debug pages, and the templates behind them.
BUILD_FLAGS = -tags grpcnotrace -ldflags '-s -w -X github.com/whorl-agent/whorl/internal/buildinfo.version=$(VERSION) -X github.com/whorl-agent/whorl/internal/buildinfo.commit=$(COMMIT)'

# The race detector needs cgo, which Go turns off where there is no C compiler.
RACE = $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
# It would otherwise make each program that a test runs wait a second as it ends.
export GORACE ?= atexit_sleep_ms=0

# The directory of every Go module in the tree.
MODULES = $(sort $(patsubst %/go.mod,%,$(shell find . \( -name testdata -o -name '[._]?*' \) -prune -o -name go.mod -print)))

# scripts/with-tools keeps these in WHORL_TOOLS, by default .tools.
TEST_TOOLS = cni-plugins nfpm etcd helm kube-apiserver nomad

.PHONY: build demo demo-fleet test test-vm fuzz soak bench lint tidy package install uninstall clean help

build: ## Build bin/whorl
	go build $(BUILD_FLAGS) -o bin/whorl .

demo: ## Show an agent following a CNI network, in a temporary directory
	@echo 'Building bin/whorl; the first time takes a few minutes.'
	@$(MAKE) --silent --no-print-directory build
	@scripts/demo bin/whorl

demo-fleet: ## Run 24 agents on made-up machines, some broken, and serve their page
	@echo 'Building bin/whorl; the first time takes a few minutes.'
	@$(MAKE) --silent --no-print-directory build
	@scripts/with-tools etcd -- scripts/demo-fleet bin/whorl

# Most e2e scenarios wait for servers, so more run at once than there may be cores.
# Go's test cache cannot see the programs that tests run, so it is not used.
test: ## Set up outside programs and run every test; TESTFLAGS and PACKAGES narrow it
	@go build -o bin/testrun ./internal/testrun
	@scripts/with-tools $(TEST_TOOLS) -- bin/testrun $(if $(PACKAGES),.,$(MODULES)) -- \
		$(RACE) -count 1 -parallel 4 -timeout 25m $(TESTFLAGS) $(or $(PACKAGES),./...)

test-vm: ## Hot-plug hardware under a real kernel in QEMU, for each of ARCHES
	ARCHES='$(ARCHES)' WHORL_TEST_NO_SKIP=1 scripts/with-tools -- go test -tags vm -count 1 -timeout 30m -v ./e2e/vm

fuzz: ## Fuzz each parser for FUZZ (default 10s); make test runs only their seeds
	git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$name$$" -fuzztime '$(or $(FUZZ),10s)' || exit; done

soak: ## Mix faults for SOAK (default 2m), and check that the agent does not grow
	SOAK='$(SOAK)' WHORL_TEST_NO_SKIP=1 scripts/with-tools $(TEST_TOOLS) -- \
		go test -tags soak -count 1 -timeout 0 -v -run '^TestSoak$$' ./e2e

# The release that bench compares with. The e2e tests keep its source in the same place.
RELEASE = 8cceb0d
RELEASE_SOURCE = bin/_release-$(RELEASE)

$(RELEASE_SOURCE):
	git archive --prefix=$(@F)/ -o bin/release.tar $(RELEASE)
	mkdir -p bin/.release && tar -x --no-same-owner -f bin/release.tar -C bin/.release
	mv bin/.release/$(@F) $@ && rm -r bin/.release bin/release.tar

# It runs installed copies, as Nomad's is; docs/performance.md says why.
bench: build ## Measure whorl beside Nomad, its release and a minimal server; ONLY=name,name runs some sections
	go build -o bin/bench ./bench
	go build -ldflags '-s -w' -o bin/floor ./bench/floor
	rm -rf bin/installed && install -D -t bin/installed bin/whorl bin/floor
	@if git cat-file -e '$(RELEASE)^{commit}' 2>/dev/null; then \
		$(MAKE) --no-print-directory $(RELEASE_SOURCE) && \
		$(MAKE) --no-print-directory -C $(RELEASE_SOURCE) build VERSION=release COMMIT=$(RELEASE) && \
		install $(RELEASE_SOURCE)/bin/whorl bin/installed/release; fi
	scripts/with-tools cni-plugins etcd kube-apiserver nomad -- \
		scripts/isolate bin/bench -whorl bin/installed/whorl -only '$(ONLY)'

# golangci-lint caches findings by a file's content, but with its absolute path. A cache that another
# checkout filled sends it there to look for nolint comments, so each path has a cache of its own.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache$(CURDIR)
# With -race these use what the tests compile, instead of building everything twice.
lint: ## Run go vet and golangci-lint in every module, also on the code for other build tags
	CGO_ENABLED=0 go vet ./internal/nvidia
	for module in $(MODULES); do ( \
		cd "$$module" && go mod tidy -diff && go vet $(RACE) -tags soak,vm,record,handoversteps ./... && \
		GOFLAGS="$$(go env GOFLAGS) $(RACE)" '$(CURDIR)/scripts/with-tools' golangci-lint -- golangci-lint run \
	) || exit; done

tidy: ## Run go mod tidy in every module; the others follow the root's go.mod
	for module in $(MODULES); do (cd "$$module" && go mod tidy) || exit; done

package: export ARCHES := $(ARCHES)
package: export VERSION := $(VERSION)
package: ## Write a tarball, a .deb and an .rpm to dist/ for each of ARCHES
	scripts/with-tools $(if $(shell command -v nfpm),,nfpm) -- packaging/package.sh $(BUILD_FLAGS)

install uninstall: export PREFIX := $(PREFIX)
install uninstall: export SYSCONFDIR := $(SYSCONFDIR)
install: build ## Install whorl under PREFIX (default /usr/local)
	packaging/files.sh install bin/whorl

uninstall: ## Remove what install put there, except the config
	packaging/files.sh uninstall

clean: ## Remove what the other targets built, except the programs in .tools
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
