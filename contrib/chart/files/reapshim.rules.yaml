# Alert rules for the metrics of `reapctl agent`. Scrape the agent with
# honor_labels: true, so that namespace, pod and container name the workload.
groups:
  - name: reapshim-workloads
    rules:
      # A pile is contained while the collector may take from it, and either does so
      # or the pile is small.
      - alert: ZombiesPilingUp
        expr: |
          reapshim_zombies >= 20
          unless
          (
            reapshim_container_collecting == 1
            and ignoring (by)
            (reapshim_zombies <= 256 or increase(reapshim_reaped_total{by="collector"}[1h]) > 0)
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }} holds {{ $value }} zombies"
          description: "On its node, `reapctl explain` names the program and the fix."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#zombies-still-pile-up"

      # The kernel counts a refused fork where it was tried, and not at the limit that
      # refused it. So the scope says nothing here.
      - alert: ZombiesBlockForks
        expr: |
          max without (scope) (increase(reapshim_failed_forks_total[5m])) > 0
          and
          max_over_time(reapshim_zombies[5m]) >= 10
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }} holds zombies, and forks have failed at a pids limit"
          description: "`kubectl reap collect` clears the zombies with no restart."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-pod-cannot-fork"

      # Zombies that the collector could take are covered by a loan.
      - alert: ZombiesNearPidsLimit
        expr: |
          reapshim_pids_used / (reapshim_pids_limit + reapshim_pids_lent) > 0.92
          and ignoring (scope)
          reapshim_zombies >= 10
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }} holds zombies at {{ $value | humanizePercentage }} of its {{ $labels.scope }}'s pids limit"
          description: "At the limit it can no longer fork, and its exec probes fail."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-pod-cannot-fork"

      - alert: ZombiesBeingCollected
        expr: increase(reapshim_reaped_total{by="collector"}[1h]) > 0
        labels:
          severity: info
        annotations:
          summary: "reapshim collects the children that a program in {{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }} neglects"
          description: "The leak is contained, but the program has a bug. On its node, `reapctl explain` names it."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-leak-is-being-contained"

      # With evidence, the parent would never have asked how they ended.
      - alert: FailedChildrenCollected
        expr: |
          increase(reapshim_collected_failures_total[1h]) > 0
          and ignoring (evidence)
          reapshim_collected_total{evidence="none"} > 0
        labels:
          severity: warning
        annotations:
          summary: "reapshim has collected failed children in {{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}, whose parent might yet have waited"
          description: "If it waits now, it may take a failure for a success. `reapctl explain` names the program."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-program-misses-a-childs-status"

      - alert: ZombiesUncollectable
        expr: reapshim_zombies_uncollectable > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "reapshim cannot collect {{ $value }} zombies in {{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }} ({{ $labels.reason }})"
          description: "On its node, `reapctl explain` gives the reason in full."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#zombies-still-pile-up"

  - name: reapshim-nodes
    rules:
      - alert: ReapshimConfigBroken
        expr: sum without (namespace, pod, container) (reapshim_container_config_error) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} containers on {{ $labels.instance }} are unprotected because the node's config is broken"
          description: "`reapctl status` shows the error. Repair /etc/reapshim/config.toml, and collecting resumes."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#the-node-config-is-broken"

      - alert: ReapshimContainerUnreadable
        expr: reapshim_container_readable == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent cannot read {{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}"
          description: "Its shim may be hung. `reapctl status` shows the error."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-shim-does-not-answer-or-has-hit-a-bug"

      - alert: ReapshimInternalError
        expr: max without (container) (reapshim_shim_panics_total) > 0
        labels:
          severity: warning
        annotations:
          summary: "The shim of {{ $labels.namespace }}/{{ $labels.pod }} has contained a bug of its own"
          description: "The workload runs on, but may be unprotected until the pod is recreated. The stack is in containerd's log."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-shim-does-not-answer-or-has-hit-a-bug"

      - alert: ReapshimAgentBlind
        expr: time() - reapshim_agent_last_survey_timestamp_seconds > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot list the node's containers"
          description: "The other alerts are silent for this node. The agent's log says why."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#an-agent-is-down-or-blind"

      # A target is an agent if the chart's PodMonitor says so, or if it was one lately.
      - alert: ReapshimAgentDown
        expr: |
          up == 0
          and on (job, instance)
          (last_over_time(reapshim_agent_build_info[1d]) or up{reapshim_agent="true"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
          description: "The other alerts are silent for this node, and only the shim collects there."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#an-agent-is-down-or-blind"

      # An agent that is gone, and not only down, leaves no target behind.
      - alert: ReapshimNoAgent
        expr: absent(reapshim_agent_build_info)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Prometheus scrapes no agent of reapshim"
          description: "All other alerts are silent."
          runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#an-agent-is-down-or-blind"
