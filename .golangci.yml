version: "2"

run:
  # The long suites hide behind these tags, and are linted too.
  build-tags: [faults, k8s, conformance, vm, bench, long]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable: [depguard, errorlint, misspell, nolintlint, unconvert]
  settings:
    depguard:
      rules:
        # It knows Linux and the OCI spec, and nothing of containerd.
        runtime:
          files: ["**/runtime/**", "!$test"]
          deny:
            - pkg: github.com/containerd
            - pkg: github.com/reapshim/reapshim/shim
            - pkg: github.com/reapshim/reapshim/cmd
        # The shim runs once per pod, so it stays small.
        lean:
          files: ["**/runtime/**", "**/shim/*.go", "**/shim/internal/**", "!$test"]
          deny:
            - pkg: k8s.io
            - pkg: net/http
            - pkg: github.com/prometheus
            - pkg: github.com/spf13
    errcheck:
      # Nothing can be done about these.
      exclude-functions: [golang.org/x/sys/unix.Close]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
