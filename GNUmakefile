PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --dirty 2>/dev/null || echo 0.1.0-dev)
COMMIT  ?= $(shell git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null)

# go-nvml's header would otherwise print pages of warnings.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

# grpcnotrace leaves out gRPC's debug pages, and the templates behind them.
BUILD_FLAGS = -tags grpcnotrace -ldflags '-s -w -X main.version=$(VERSION) -X main.commit=$(COMMIT)'

.PHONY: build test bench lint install clean help

build: ## Build bin/whorl
	go build $(BUILD_FLAGS) -o bin/whorl .

test: ## Run every test under the race detector
	go test -race $(TESTFLAGS) ./...

bench: build ## Measure whorl beside Nomad; ONLY=name,name runs some sections
	go build -o bin/bench ./bench
	../shared/tools/isolated bin/bench -only '$(ONLY)'

lint: ## Run go vet and golangci-lint, and check the builds without cgo
	go vet ./...
	CGO_ENABLED=0 go build -o /dev/null .
	go mod tidy -diff
	golangci-lint run

install: build ## Install whorl under PREFIX (default /usr/local)
	install -D -m 755 bin/whorl '$(DESTDIR)$(PREFIX)/bin/whorl'

clean: ## Remove what the other targets built
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-9s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
