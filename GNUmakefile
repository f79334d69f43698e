PREFIX  ?= /usr/local
ARCHES  ?= amd64 arm64
VERSION ?= $(shell git describe --tags --dirty 2>/dev/null || echo 0.1.0-dev)
COMMIT  ?= $(shell git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null)

# An install for the whole system keeps its config where whorl looks by default.
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:/=)),/etc,$(PREFIX:/=)/etc)

# go-nvml's header would otherwise print pages of warnings.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

# grpcnotrace leaves out gRPC's debug pages, and the templates behind them.
BUILD_FLAGS = -tags grpcnotrace -ldflags '-s -w -X main.version=$(VERSION) -X main.commit=$(COMMIT)'

.PHONY: build test fuzz soak bench lint package install uninstall clean help

build: ## Build bin/whorl
	go build $(BUILD_FLAGS) -o bin/whorl .

# Most e2e scenarios wait for servers, so more run at once than there may be cores.
test: ## Run every test under the race detector
	go test -race -parallel 4 -timeout 15m $(TESTFLAGS) ./...

fuzz: ## Fuzz each parser for FUZZ (default 10s); make test runs only their seeds
	git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$name$$" -fuzztime '$(or $(FUZZ),10s)' || exit; done

soak: ## Mix faults for SOAK (default 2m), and check that the agent does not grow
	SOAK='$(SOAK)' WHORL_TEST_NO_SKIP=1 go test -tags soak -count 1 -timeout 0 -v -run '^TestSoak$$' ./e2e

# It runs an installed copy, as Nomad's is; docs/performance.md says why.
bench: build ## Measure whorl beside Nomad; ONLY=name,name runs some sections
	go build -o bin/bench ./bench
	install -D bin/whorl bin/installed/whorl
	../shared/tools/isolated bin/bench -whorl bin/installed/whorl -only '$(ONLY)'

# With -race these use what the tests compile, instead of building everything twice.
lint: ## Run go vet and golangci-lint, also on the code for other build tags
	go mod tidy -diff
	go vet -race -tags soak,record,handoversteps ./...
	CGO_ENABLED=0 go vet ./internal/nvidia
	GOFLAGS="$$(go env GOFLAGS) -race" golangci-lint run

package: export ARCHES := $(ARCHES)
package: export VERSION := $(VERSION)
package: ## Write a tarball, a .deb and an .rpm to dist/ for each of ARCHES
	packaging/package.sh $(BUILD_FLAGS)

install uninstall: export PREFIX := $(PREFIX)
install uninstall: export SYSCONFDIR := $(SYSCONFDIR)
install: build ## Install whorl under PREFIX (default /usr/local)
	packaging/files.sh install bin/whorl

uninstall: ## Remove what install put there, except the config
	packaging/files.sh uninstall

clean: ## Remove what the other targets built
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-9s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
