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
          files: ["**/pkg/**", "!$test"]
          deny:
            - pkg: github.com/millrace/millrace/internal
              desc: imports point from cmd to internal to pkg
            - pkg: github.com/millrace/millrace/cmd
              desc: imports point from cmd to internal to pkg
        internal-below-cmd:
          files: ["**/internal/**"]
          deny:
            - pkg: github.com/millrace/millrace/cmd
              desc: imports point from cmd to internal to pkg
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
