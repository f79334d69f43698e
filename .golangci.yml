version: "2"

run:
  allow-parallel-runners: true
  build-tags: [soak, record]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    nolintlint: {require-explanation: true, require-specific: true}
    # The direction of imports, as docs/development/architecture.md gives it.
    depguard:
      rules:
        licence:
          list-mode: lax
          allow: [github.com/hashicorp/nomad/api]
          deny: [{pkg: github.com/hashicorp/nomad, desc: only nomad/api is open source}]
        leaves:
          list-mode: lax
          files:
            - "${base-path}/config/*.go"
            - "${base-path}/fingerprint/*.go"
            - "${base-path}/internal/{files,statefile,subprocess,hclfile,nvidia,catalog,ratelimit,probe,retry,glob,printable,unixsock}/*.go"
            - "!$test"
          allow:
            - github.com/whorl-agent/whorl/internal/files
            - github.com/whorl-agent/whorl/internal/hclfile
            - github.com/whorl-agent/whorl/internal/printable
            - github.com/whorl-agent/whorl/internal/retry
            - github.com/whorl-agent/whorl/internal/subprocess
            - github.com/whorl-agent/whorl/internal/unixsock
          deny: &ours [{pkg: github.com/whorl-agent/whorl, desc: see the layout in docs/development/architecture.md}]
        fingerprinters:
          list-mode: lax
          files: ["${base-path}/fingerprint/*/**", "!$test"]
          allow:
            - github.com/whorl-agent/whorl/config
            - github.com/whorl-agent/whorl/fingerprint
            - github.com/whorl-agent/whorl/internal/files
            - github.com/whorl-agent/whorl/internal/nvidia
            - github.com/whorl-agent/whorl/internal/printable
            - github.com/whorl-agent/whorl/internal/probe
            - github.com/whorl-agent/whorl/internal/statefile
            - github.com/whorl-agent/whorl/internal/subprocess
            - github.com/whorl-agent/whorl/internal/unixsock
          deny: *ours
        client:
          list-mode: lax
          files: ["${base-path}/client/*.go", "!$test"]
          allow:
            - github.com/whorl-agent/whorl/fingerprint
            - github.com/whorl-agent/whorl/internal/files
            - github.com/whorl-agent/whorl/internal/catalog
            - github.com/whorl-agent/whorl/internal/ratelimit
            - github.com/whorl-agent/whorl/internal/statefile
          deny: *ours
        api:
          list-mode: lax
          files: ["${base-path}/api/*.go", "!$test"]
          allow:
            - github.com/whorl-agent/whorl/client
            - github.com/whorl-agent/whorl/internal/unixsock
          deny: *ours
        consumers:
          list-mode: lax
          files: ["${base-path}/internal/**", "!${base-path}/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/whorl-agent/whorl/agent, desc: the agent wires its parts; they do not know it}
            - {pkg: github.com/whorl-agent/whorl/internal/cli, desc: only main calls the CLI}
        agent:
          list-mode: lax
          files: ["${base-path}/agent/*.go"]
          deny:
            - {pkg: os/signal, desc: an embedded agent takes no signals}
            - {pkg: github.com/whorl-agent/whorl/internal/cli, desc: only main calls the CLI}
        e2e:
          list-mode: lax
          files: ["${base-path}/e2e/**"]
          allow:
            - github.com/whorl-agent/whorl/api
            - github.com/whorl-agent/whorl/client
            - github.com/whorl-agent/whorl/e2e
            - github.com/whorl-agent/whorl/internal/testenv
          deny: *ours

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/whorl-agent/whorl]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
