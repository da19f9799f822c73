version: "2"

run:
  # The long suites hide behind these tags, and are linted too.
  build-tags: [faults, k8s, conformance, vm, bench, long, advice]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable: [depguard, errorlint, forbidigo, gocritic, misspell, nolintlint, unconvert]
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
        # Imports point one way: cmd, shim, runtime, internal.
        internal:
          files: ["**/internal/model/*.go", "**/internal/clock/*.go", "**/internal/version/*.go"]
          deny:
            - pkg: github.com/reapshim/reapshim
        shim:
          files: ["**/shim/**", "!$test"]
          deny:
            - pkg: github.com/reapshim/reapshim/cmd
        # The shim runs once per pod, so it stays small.
        lean:
          files: ["**/runtime/**", "**/shim/*.go", "**/shim/internal/**", "!$test"]
          deny:
            - pkg: k8s.io
            - pkg: net/http
            - pkg: github.com/prometheus
            - pkg: github.com/spf13
        # Only the tests and the packaging build images.
        images:
          files: ["**/cmd/**", "**/runtime/**", "**/shim/**", "!$test"]
          deny:
            - pkg: github.com/google/go-containerregistry
            - pkg: github.com/reapshim/reapshim/internal/ociimage
    forbidigo:
      analyze-types: true
      forbid:
        # To the kernel a pid below 1 is a group of processes, or all of them.
        - pattern: ^(os\.Process\.(Kill|Signal)|(unix|syscall)\.(Kill|Tgkill|PidfdSendSignal|SYS_(T?G?KILL|RT_(TG)?SIGQUEUEINFO|PIDFD_SEND_SIGNAL)))$
          msg: send signals with procfs.Signal, which takes a process's identity
        - pattern: ^os\.Process\.Release$
          msg: it sets the pid to -1, and a signal to that reaches every process
        - pattern: ^exec\.CommandContext$
          msg: it cancels with Process.Kill; set cmd.Cancel to call procfs.Signal
    gocritic:
      disable-all: true
      enabled-checks: [ruleguard]
      settings:
        ruleguard: {failOn: all, rules: "${base-path}/hack/lint/*.go"}
    errcheck:
      # Nothing can be done about these.
      exclude-functions: [golang.org/x/sys/unix.Close]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests and their workloads signal their own children, and never run on a node.
      - linters: [forbidigo]
        path: (_test\.go$|^integration/|^runtime/internal/fakecontainer/)
      # Only the shim's own process needs its goroutines guarded. A panic in the
      # collection helper ends no more than that helper.
      - linters: [gocritic]
        path: ^(cmd/reapctl|integration|internal/testkernel|hack|runtime/guard)/|^runtime/collect/(helper|tracer)\.go|_test\.go$

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
