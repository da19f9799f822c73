# `make test-alerts` runs these with promtool.
rule_files: [reapshim.rules.yaml]
evaluation_interval: 1m
tests:
  - name: a pile that lasts alerts, and a batch that ends does not
    interval: 1m
    input_series:
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 0+5x60
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="batch"}'
        values: 200x20 0x40
    alert_rule_test:
      - {alertname: ZombiesPilingUp, eval_time: 30m, exp_alerts: []}
      - alertname: ZombiesPilingUp
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, container: app, severity: warning}
            exp_annotations:
              summary: "shop/web-0/app holds 200 zombies"
              description: "On its node, `reapctl explain` names the program and the fix."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#zombies-still-pile-up"

  - name: a full limit alerts only where zombies are
    interval: 1m
    input_series:
      - series: 'reapshim_pids_used{instance="n1", namespace="shop", pod="web-0", container="app", scope="pod"}'
        values: 95x10
      - series: 'reapshim_pids_limit{instance="n1", namespace="shop", pod="web-0", container="app", scope="pod"}'
        values: 100x10
      - series: 'reapshim_pids_lent{instance="n1", namespace="shop", pod="web-0", container="app", scope="pod"}'
        values: 0x10
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 70x10
      - series: 'reapshim_pids_used{instance="n1", namespace="shop", pod="web-0", container="jvm", scope="pod"}'
        values: 95x10
      - series: 'reapshim_pids_limit{instance="n1", namespace="shop", pod="web-0", container="jvm", scope="pod"}'
        values: 100x10
      - series: 'reapshim_pids_lent{instance="n1", namespace="shop", pod="web-0", container="jvm", scope="pod"}'
        values: 0x10
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="jvm"}'
        values: 0x10
    alert_rule_test:
      - {alertname: ZombiesNearPidsLimit, eval_time: 4m, exp_alerts: []}
      - alertname: ZombiesNearPidsLimit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, container: app, scope: pod, severity: critical}
            exp_annotations:
              summary: "shop/web-0/app holds zombies at 95% of its pod's pids limit"
              description: "At the limit it can no longer fork, and its exec probes fail."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-pod-cannot-fork"

  - name: a contained pile does not alert, and one that the collector leaves to grow does
    interval: 1m
    input_series:
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="fast"}'
        values: 900x60
      - series: 'reapshim_reaped_total{instance="n1", namespace="shop", pod="web-0", container="fast", by="collector"}'
        values: 0+180x60
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="slow"}'
        values: 200x60
      - series: 'reapshim_reaped_total{instance="n1", namespace="shop", pod="web-0", container="slow", by="collector"}'
        values: 0x60
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="growing"}'
        values: 400x60
      - series: 'reapshim_reaped_total{instance="n1", namespace="shop", pod="web-0", container="growing", by="collector"}'
        values: 0x60
      - series: 'reapshim_container_collecting{instance="n1", namespace="shop", pod="web-0", container="fast"}'
        values: 1x60
      - series: 'reapshim_container_collecting{instance="n1", namespace="shop", pod="web-0", container="slow"}'
        values: 1x60
      - series: 'reapshim_container_collecting{instance="n1", namespace="shop", pod="web-0", container="growing"}'
        values: 1x60
    alert_rule_test:
      - alertname: ZombiesPilingUp
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, container: growing, severity: warning}
            exp_annotations:
              summary: "shop/web-0/growing holds 400 zombies"
              description: "On its node, `reapctl explain` names the program and the fix."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#zombies-still-pile-up"

  - name: a small pile alerts under report-only, even right after a collection
    interval: 1m
    input_series:
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 50x60
      - series: 'reapshim_reaped_total{instance="n1", namespace="shop", pod="web-0", container="app", by="collector"}'
        values: 0+10x5 50x55
      - series: 'reapshim_container_collecting{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 1x5 0x55
    alert_rule_test:
      - alertname: ZombiesPilingUp
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, container: app, severity: warning}
            exp_annotations:
              summary: "shop/web-0/app holds 50 zombies"
              description: "On its node, `reapctl explain` names the program and the fix."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#zombies-still-pile-up"

  - name: a failed fork alerts at once, and once, where zombies are
    interval: 1m
    input_series:
      - series: 'reapshim_failed_forks_total{instance="n1", namespace="shop", pod="web-0", container="app", scope="pod"}'
        values: 0x4 6x20
      - series: 'reapshim_failed_forks_total{instance="n1", namespace="shop", pod="web-0", container="app", scope="container"}'
        values: 0x4 6x20
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 280x25
      - series: 'reapshim_failed_forks_total{instance="n1", namespace="shop", pod="web-0", container="jvm", scope="pod"}'
        values: 0x4 6x20
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="jvm"}'
        values: 0x25
    alert_rule_test:
      - {alertname: ZombiesBlockForks, eval_time: 4m, exp_alerts: []}
      - alertname: ZombiesBlockForks
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, container: app, severity: critical}
            exp_annotations:
              summary: "shop/web-0/app holds zombies, and forks have failed at a pids limit"
              description: "`kubectl reap collect` clears the zombies with no restart."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-pod-cannot-fork"
      - {alertname: ZombiesBlockForks, eval_time: 15m, exp_alerts: []}

  - name: a leaker that the collector has lent pids to does not alert
    interval: 1m
    input_series:
      - series: 'reapshim_pids_used{instance="n1", namespace="shop", pod="web-0", container="app", scope="pod"}'
        values: 99x10
      - series: 'reapshim_pids_limit{instance="n1", namespace="shop", pod="web-0", container="app", scope="pod"}'
        values: 100x10
      - series: 'reapshim_pids_lent{instance="n1", namespace="shop", pod="web-0", container="app", scope="pod"}'
        values: 49x10
      - series: 'reapshim_zombies{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 70x10
    alert_rule_test:
      - {alertname: ZombiesNearPidsLimit, eval_time: 9m, exp_alerts: []}

  - name: collected failures alert only without evidence
    interval: 1m
    input_series:
      - series: 'reapshim_collected_failures_total{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 0x4 2x10
      - series: 'reapshim_collected_total{instance="n1", namespace="shop", pod="web-0", container="app", evidence="none"}'
        values: _x5 260x10
      - series: 'reapshim_collected_failures_total{instance="n1", namespace="shop", pod="web-0", container="probed"}'
        values: 0+1x15
      - series: 'reapshim_collected_total{instance="n1", namespace="shop", pod="web-0", container="probed", evidence="adopted"}'
        values: 0+1x15
    alert_rule_test:
      - alertname: FailedChildrenCollected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, container: app, severity: warning}
            exp_annotations:
              summary: "reapshim has collected failed children in shop/web-0/app, whose parent might yet have waited"
              description: "If it waits now, it may take a failure for a success. `reapctl explain` names the program."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-program-misses-a-childs-status"

  - name: collecting alerts, and reaping orphans does not
    interval: 1m
    input_series:
      - series: 'reapshim_reaped_total{instance="n1", namespace="shop", pod="web-0", container="app", by="collector"}'
        values: 0x10 40x100
      - series: 'reapshim_reaped_total{instance="n1", namespace="shop", pod="web-0", container="app", by="init"}'
        values: 0+60x110
    alert_rule_test:
      - {alertname: ZombiesBeingCollected, eval_time: 9m, exp_alerts: []}
      - alertname: ZombiesBeingCollected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, container: app, by: collector, severity: info}
            exp_annotations:
              summary: "reapshim collects the children that a program in shop/web-0/app neglects"
              description: "The leak is contained, but the program has a bug. On its node, `reapctl explain` names it."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-leak-is-being-contained"
      - {alertname: ZombiesBeingCollected, eval_time: 100m, exp_alerts: []}

  - name: a parent that stays skipped alerts
    interval: 1m
    input_series:
      - series: 'reapshim_zombies_uncollectable{instance="n1", namespace="shop", pod="web-0", container="app", reason="traced"}'
        values: 300x20
    alert_rule_test:
      - {alertname: ZombiesUncollectable, eval_time: 10m, exp_alerts: []}
      - alertname: ZombiesUncollectable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, container: app, reason: traced, severity: warning}
            exp_annotations:
              summary: "reapshim cannot collect 300 zombies in shop/web-0/app (traced)"
              description: "On its node, `reapctl explain` gives the reason in full."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#zombies-still-pile-up"

  - name: a broken config alerts once for the node
    interval: 1m
    input_series:
      - series: 'reapshim_container_config_error{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 0 1
      - series: 'reapshim_container_config_error{instance="n1", namespace="shop", pod="web-0", container="batch"}'
        values: 0 1
      - series: 'reapshim_container_config_error{instance="n1", namespace="shop", pod="web-0", container="old"}'
        values: 0 0
    alert_rule_test:
      - {alertname: ReapshimConfigBroken, eval_time: 0m, exp_alerts: []}
      - alertname: ReapshimConfigBroken
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: "2 containers on n1 are unprotected because the node's config is broken"
              description: "`reapctl status` shows the error. Repair /etc/reapshim/config.toml, and collecting resumes."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#the-node-config-is-broken"

  - name: a hung shim alerts
    interval: 1m
    input_series:
      - series: 'reapshim_container_readable{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 0x10
      - series: 'reapshim_container_readable{instance="n1", namespace="shop", pod="web-0", container="batch"}'
        values: 1 0 1x8
    alert_rule_test:
      - alertname: ReapshimContainerUnreadable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, container: app, severity: warning}
            exp_annotations:
              summary: "The agent cannot read shop/web-0/app"
              description: "Its shim may be hung. `reapctl status` shows the error."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-shim-does-not-answer-or-has-hit-a-bug"

  - name: a panic alerts once for the pod
    interval: 1m
    input_series:
      - series: 'reapshim_shim_panics_total{instance="n1", namespace="shop", pod="web-0", container="app"}'
        values: 0 1
      - series: 'reapshim_shim_panics_total{instance="n1", namespace="shop", pod="web-0", container="batch"}'
        values: 0 1
    alert_rule_test:
      - {alertname: ReapshimInternalError, eval_time: 0m, exp_alerts: []}
      - alertname: ReapshimInternalError
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: n1, namespace: shop, pod: web-0, severity: warning}
            exp_annotations:
              summary: "The shim of shop/web-0 has contained a bug of its own"
              description: "The workload runs on, but may be unprotected until the pod is recreated. The stack is in containerd's log."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#a-shim-does-not-answer-or-has-hit-a-bug"

  - name: an agent that stops surveying alerts
    interval: 1m
    input_series:
      - series: 'reapshim_agent_last_survey_timestamp_seconds{instance="n1"}'
        values: 0x20
      - series: 'reapshim_agent_last_survey_timestamp_seconds{instance="n2"}'
        values: 0+60x20
    alert_rule_test:
      - alertname: ReapshimAgentBlind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: "The agent on n1 cannot list the node's containers"
              description: "The other alerts are silent for this node. The agent's log says why."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#an-agent-is-down-or-blind"

  - name: an agent that is down alerts, and neither another target nor a removed node does
    interval: 1m
    input_series:
      - series: 'up{job="agents", instance="died"}'
        values: 1x2 0x20
      - series: 'reapshim_agent_build_info{job="agents", instance="died", version="1"}'
        values: 1x2 stale
      - series: 'up{job="agents", instance="never-started", reapshim_agent="true"}'
        values: 0x22
      - series: 'up{job="agents", instance="removed"}'
        values: 1x2 stale
      - series: 'reapshim_agent_build_info{job="agents", instance="removed", version="1"}'
        values: 1x2 stale
      - series: 'up{job="database", instance="died"}'
        values: 0x22
    alert_rule_test:
      - {alertname: ReapshimAgentDown, eval_time: 4m, exp_alerts: []}
      - alertname: ReapshimAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: agents, instance: died, severity: warning}
            exp_annotations:
              summary: "The agent on died does not answer"
              description: "The other alerts are silent for this node, and only the shim collects there."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#an-agent-is-down-or-blind"
          - exp_labels: {job: agents, instance: never-started, reapshim_agent: "true", severity: warning}
            exp_annotations:
              summary: "The agent on never-started does not answer"
              description: "The other alerts are silent for this node, and only the shim collects there."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#an-agent-is-down-or-blind"
      - {alertname: ReapshimNoAgent, eval_time: 10m, exp_alerts: []}
      - alertname: ReapshimNoAgent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Prometheus scrapes no agent of reapshim"
              description: "All other alerts are silent."
              runbook_url: "https://github.com/reapshim/reapshim/blob/main/docs/troubleshooting.md#an-agent-is-down-or-blind"
