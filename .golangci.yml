version: "2"

linters:
  default: none
  enable:
    - errcheck
    - errorlint
    - govet
    - ineffassign
    - misspell
    - staticcheck
    - unused
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    misspell:
      # Comments only: identifiers and protocol strings follow other people's spelling.
      locale: UK
      mode: restricted
  exclusions:
    paths:
      - node_modules
    rules:
      - linters: [errcheck]
        text: 'Error return value of .([^ ]*\.Close|os\.Remove(All)?). is not checked'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
