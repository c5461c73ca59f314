version: "2"

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      # Errors from Close, Flush, Remove and printing may go unchecked.
      - std-error-handling
    rules:
      # Package container is deprecated for everyone but the server.
      - path: ^server/
        linters: [staticcheck]
        text: "SA1019: .*warden/container"

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
