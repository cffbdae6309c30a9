version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
  settings:
    misspell:
      ignore-rules: [mosquitto]
    depguard:
      rules:
        pkg-stands-alone:
          files: ["**/pkg/**", "!**/pkg/jobs/queue/**", "!**/pkg/assets/**", "!**/pkg/lake/**", "!$test"]
          deny: &above-pkg
            - pkg: github.com/millrace/millrace/internal
              desc: imports point from cmd to internal to pkg
            - pkg: github.com/millrace/millrace/cmd
              desc: imports point from cmd to internal to pkg
        # The job queue shares the naming and creation of streams with the event log, and users need neither.
        queue:
          files: ["**/pkg/jobs/queue/**", "!$test"]
          list-mode: lax
          allow: [github.com/millrace/millrace/internal/protocol/streams]
          deny: *above-pkg
        # Annotations suggest a spelling as settings and scripts do.
        assets:
          files: ["**/pkg/assets/**", "!$test"]
          list-mode: lax
          allow: [github.com/millrace/millrace/internal/config/spelling]
          deny: *above-pkg
        # A lake's write shares its receipts and its commit with the engine, and users need neither.
        # The patterns over DuckDB's messages are all in one package, which imports nothing of ours.
        lake:
          files: ["**/pkg/lake/**", "!$test"]
          list-mode: lax
          allow: [github.com/millrace/millrace/internal/catalog, github.com/millrace/millrace/internal/sql/duckerr]
          deny: *above-pkg
        internal-below-cmd:
          files: ["**/internal/**"]
          deny:
            - pkg: github.com/millrace/millrace/cmd
              desc: imports point from cmd to internal to pkg
        # A folder of internal/ imports only the rows below its own. docs/architecture.md draws them.
        app:
          files: ["**/internal/app/**", "!$test"]
          deny:
            - &cli {pkg: github.com/millrace/millrace/internal/cli, desc: it is not in a lower row}
        httpapi:
          files: ["**/internal/httpapi/**", "!$test"]
          deny:
            - *cli
            - &app {pkg: github.com/millrace/millrace/internal/app, desc: it is not in a lower row}
        control:
          files: ["**/internal/control/**", "!$test"]
          deny:
            - *cli
            - *app
            - &httpapi {pkg: github.com/millrace/millrace/internal/httpapi, desc: it is not in a lower row}
            - &worker {pkg: github.com/millrace/millrace/internal/worker, desc: it is not in a lower row}
        worker:
          files: ["**/internal/worker/**", "!$test"]
          deny:
            - *cli
            - *app
            - *httpapi
            - &control {pkg: github.com/millrace/millrace/internal/control, desc: it is not in a lower row}
        compile:
          files: ["**/internal/compile/**", "!$test"]
          deny: [*cli, *app, *httpapi, *control, *worker]
        engine:
          files: ["**/internal/engine/**", "!$test"]
          deny:
            - *cli
            - *app
            - *httpapi
            - *control
            - *worker
            - &compile {pkg: github.com/millrace/millrace/internal/compile, desc: it is not in a lower row}
        protocol:
          files: ["**/internal/protocol/**", "!$test"]
          deny:
            - *cli
            - *app
            - *httpapi
            - *control
            - *worker
            - *compile
            - &engine {pkg: github.com/millrace/millrace/internal/engine, desc: it is not in a lower row}
        cdc:
          files: ["**/internal/cdc/**", "!$test"]
          deny:
            - *cli
            - *app
            - *httpapi
            - *control
            - *worker
            - *compile
            - *engine
            - &protocol {pkg: github.com/millrace/millrace/internal/protocol, desc: it is not in a lower row}
        cdc-adapters:
          files: ["!**/internal/compile/kinds/**", "!**/internal/cdc/*/**", "!$test"]
          deny:
            - {pkg: github.com/millrace/millrace/internal/cdc/, desc: only kinds names an adapter; use cdc.Adapter}
        storage:
          files: ["**/internal/storage/**", "!$test"]
          deny:
            - *cli
            - *app
            - *httpapi
            - *control
            - *worker
            - *compile
            - *engine
            - *protocol
            - &cdc {pkg: github.com/millrace/millrace/internal/cdc, desc: it is not in a lower row}
            - &sql {pkg: github.com/millrace/millrace/internal/sql, desc: it is not in a lower row}
        sql:
          files: ["**/internal/sql/**", "!$test"]
          deny:
            - *cli
            - *app
            - *httpapi
            - *control
            - *worker
            - *compile
            - *engine
            - *protocol
            - *cdc
            - &storage {pkg: github.com/millrace/millrace/internal/storage, desc: it is not in a lower row}
        config:
          files: ["**/internal/config/**", "!$test"]
          deny:
            - *cli
            - *app
            - *httpapi
            - *control
            - *worker
            - *compile
            - *engine
            - *protocol
            - *cdc
            - *storage
            - *sql
            - &secrets {pkg: github.com/millrace/millrace/internal/secrets, desc: it is not in a lower row}
            - &catalog {pkg: github.com/millrace/millrace/internal/catalog, desc: it is not in a lower row}
        secrets:
          files: ["**/internal/secrets/**", "!$test"]
          deny:
            - *cli
            - *app
            - *httpapi
            - *control
            - *worker
            - *compile
            - *engine
            - *protocol
            - *cdc
            - *storage
            - *sql
            - &config {pkg: github.com/millrace/millrace/internal/config, desc: it is not in a lower row}
            - *catalog
        catalog:
          files: ["**/internal/catalog/**", "!$test"]
          list-mode: lax
          allow: [github.com/millrace/millrace/internal/sql/duckerr]
          deny: [*cli, *app, *httpapi, *control, *worker, *compile, *engine, *protocol, *storage, *sql, *secrets, *config]
        pure:
          files: ["**/pkg/assets/**", "**/internal/control/planner/**", "!$test"]
          deny:
            - {pkg: os, desc: this package does no I/O}
            - {pkg: net/http, desc: this package does no I/O}
            - {pkg: github.com/duckdb, desc: this package needs no cgo}
            - {pkg: github.com/nats-io, desc: this package does no I/O}
        test-servers:
          files: ["!$test", "!**/test/**", "!**/bench/**", "!**/internal/testenv/**"]
          deny:
            - pkg: github.com/millrace/millrace/internal/testenv
              desc: test servers are for tests
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
