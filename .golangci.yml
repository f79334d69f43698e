version: "2"

run:
  allow-parallel-runners: true
  build-tags: [soak, vm, record]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, forbidigo, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    forbidigo:
      forbid: [{pattern: ^synctest\.Test$, msg: use testenv.FakeTime}]
    nolintlint: {require-explanation: true, require-specific: true}
    # The direction of imports, as docs/development/architecture.md gives it.
    depguard:
      rules:
        licence:
          list-mode: lax
          allow: [github.com/hashicorp/nomad/api]
          deny: [{pkg: github.com/hashicorp/nomad, desc: only nomad/api is open source}]
        cty:
          list-mode: lax
          files: ["$all", "!${base-path}/internal/rules/*.go"]
          deny: [{pkg: github.com/zclconf/go-cty, desc: only internal/rules knows the values of expressions}]
        fingerprint:
          list-mode: lax
          files: ["${base-path}/fingerprint/*.go", "!$test"]
          deny:
            - {pkg: github.com/whorl-agent/whorl, desc: plugin authors import it alone}
        sources:
          list-mode: lax
          files: ["${base-path}/fingerprint/*/**", "!$test"]
          deny:
            - {pkg: github.com/whorl-agent/whorl/api, desc: a source knows only its settings and the machine}
            - {pkg: github.com/whorl-agent/whorl/client, desc: a source knows only its settings and the machine}
            - {pkg: github.com/whorl-agent/whorl/fingerprint/, desc: a source knows only its settings and the machine}
            - {pkg: github.com/whorl-agent/whorl/internal/daemon, desc: a source knows only its settings and the machine}
            - {pkg: github.com/whorl-agent/whorl/internal/fleet, desc: a source knows only its settings and the machine}
            - {pkg: github.com/whorl-agent/whorl/internal/httpapi, desc: a source knows only its settings and the machine}
            - {pkg: github.com/whorl-agent/whorl/internal/publish, desc: a source knows only its settings and the machine}
        client:
          list-mode: lax
          files: ["${base-path}/client/*.go", "!$test"]
          allow:
            - github.com/whorl-agent/whorl/fingerprint$
            - github.com/whorl-agent/whorl/internal/changed
            - github.com/whorl-agent/whorl/internal/files
            - github.com/whorl-agent/whorl/internal/ratelimit
            - github.com/whorl-agent/whorl/internal/statefile
          deny:
            - {pkg: github.com/whorl-agent/whorl, desc: see the layout in docs/development/architecture.md}
        api:
          list-mode: lax
          files: ["${base-path}/api/*.go", "!$test"]
          allow:
            - github.com/whorl-agent/whorl/client
            - github.com/whorl-agent/whorl/internal/tlsconfig
            - github.com/whorl-agent/whorl/internal/unixsock
          deny:
            - {pkg: github.com/whorl-agent/whorl, desc: see the layout in docs/development/architecture.md}
        engine:
          list-mode: lax
          files: ["${base-path}/internal/publish/*.go", "!$test"]
          deny:
            - {pkg: github.com/whorl-agent/whorl/internal/publish/, desc: the agent hands the engine its targets}
        parts:
          list-mode: lax
          files: ["${base-path}/internal/**", "${base-path}/fingerprint/**", "!${base-path}/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/whorl-agent/whorl/agent, desc: the agent wires its parts and they do not know it}
            - {pkg: github.com/whorl-agent/whorl/command, desc: the agent wires its parts and they do not know it}
            - {pkg: github.com/whorl-agent/whorl/config, desc: the agent wires its parts and they do not know it}
            - {pkg: github.com/whorl-agent/whorl/internal/builtin, desc: the agent wires its parts and they do not know it}
            - {pkg: github.com/whorl-agent/whorl/internal/cli, desc: the agent wires its parts and they do not know it}
        agent:
          list-mode: lax
          files: ["${base-path}/agent/*.go", "${base-path}/config/*.go", "!$test"]
          deny:
            - {pkg: os/signal, desc: an embedded agent takes no signals}
            - {pkg: github.com/whorl-agent/whorl/internal/cli, desc: only command calls the CLI}
        e2e:
          list-mode: lax
          files: ["${base-path}/e2e/*.go"]
          allow:
            - github.com/whorl-agent/whorl/api
            - github.com/whorl-agent/whorl/client
            - github.com/whorl-agent/whorl/e2e/
            - github.com/whorl-agent/whorl/internal/testenv
          deny:
            - {pkg: github.com/whorl-agent/whorl, desc: a scenario drives the binary from outside}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/whorl-agent/whorl]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
