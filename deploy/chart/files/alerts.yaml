# Prometheus rules for nodeevictor. docs/alerts.md has a runbook for each.
#
# Every rule drops the replica's labels, so that a new leader raises no second alert. Those that
# wait for long look back over two minutes, so that the gap between leaders does not restart them.
groups:
  - name: nodeevictor
    rules:
      - alert: NodeevictorDrainStalled
        expr: |
          max by (cluster, namespace, node, policy, reason) (
            nodeevictor_hold_age_seconds{phase="Blocked"} > 5 * 60
            or
            nodeevictor_hold_age_seconds
              and ignoring (phase, reason) nodeevictor_progress_age_seconds > 30 * 60
          )
        labels:
          severity: warning
        annotations:
          summary: A node's drain has stalled.
          description: >-
            {{ $labels.policy }} has held {{ $labels.node }} with the reason {{ $labels.reason }}
            for {{ $value | humanizeDuration }}. Run: nodeevictor explain {{ $labels.node }}
          runbook: docs/alerts.md#nodeevictordrainstalled

      - alert: NodeevictorDeadlineAtRisk
        expr: max by (cluster, namespace, node) (nodeevictor_deadline_at_risk) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A drain is likely to miss its deadline.
          description: >-
            The data on {{ $labels.node }} may not be safe before its drainer stops waiting. The
            upgrade would fail, or destroy the node. Run: nodeevictor explain {{ $labels.node }}
          runbook: docs/alerts.md#nodeevictordeadlineatrisk

      # Not increase() of the counter, which misses a bypass before a replica's first scrape.
      - alert: NodeevictorGuardBypassed
        expr: |
          time() - max by (cluster, namespace, policy) (
            max_over_time(nodeevictor_last_bypass_timestamp_seconds[30m])
          ) < 30 * 60
        labels:
          severity: critical
        annotations:
          summary: A member was deleted or lost past the guard.
          description: >-
            A member of {{ $labels.policy }} was removed before it was released, so a copy of its
            data may be gone. Stop the upgrade, and run: nodeevictor report --since 1h
          runbook: docs/alerts.md#nodeevictorguardbypassed

      - alert: NodeevictorForcedRelease
        expr: |
          time() - max by (cluster, namespace, policy) (
            max_over_time(nodeevictor_last_forced_release_timestamp_seconds[30m])
          ) < 30 * 60
        labels:
          severity: critical
        annotations:
          summary: Someone has forced a release.
          description: >-
            A member of {{ $labels.policy }} was let go with no evidence that its data is safe.
            To see who did it, and why, run: nodeevictor report --since 1h
          runbook: docs/alerts.md#nodeevictorforcedrelease

      - alert: NodeevictorUpgradeHalted
        expr: |
          max by (cluster, namespace, upgrade) (nodeevictor_upgrade_phase{phase="Halted"}) == 1
        labels:
          severity: critical
        annotations:
          summary: An upgrade has halted.
          description: >-
            The NodeUpgrade {{ $labels.upgrade }} met a loss or a failure, and waits for a person.
            Run: nodeevictor status
          runbook: docs/alerts.md#nodeevictorupgradehalted

      # A pause keeps an upgrade Pending, and one with an end needs nobody.
      - alert: NodeevictorUpgradeStalled
        expr: |
          max by (cluster, namespace, upgrade) (max_over_time(nodeevictor_upgrade_stalled[2m])) == 1
          unless on (cluster, namespace, upgrade) (
            nodeevictor_upgrade_phase{phase=~"Halted|Paused"} == 1
            or
            nodeevictor_upgrade_phase{phase="Pending"} == 1
              and on (cluster, namespace) nodeevictor_pause_end_timestamp_seconds > time()
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: An upgrade has stalled.
          description: >-
            The NodeUpgrade {{ $labels.upgrade }} cannot go on until a person acts.
            Run: nodeevictor status
          runbook: docs/alerts.md#nodeevictorupgradestalled

      - alert: NodeevictorDatabaseUnreadable
        expr: max by (cluster, namespace, policy) (nodeevictor_policy_readable) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A database cannot be read.
          description: >-
            {{ $labels.policy }} gives no usable answer, so none of its nodes can be drained.
            Run: nodeevictor doctor
          runbook: docs/alerts.md#nodeevictordatabaseunreadable

      - alert: NodeevictorPolicyNotGuarded
        expr: |
          max by (cluster, namespace, policy) (
            nodeevictor_policy_guarded * nodeevictor_policy_valid
          ) == 0
          unless on (cluster, namespace) nodeevictor_standing_down == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A policy is not guarding its database.
          description: >-
            {{ $labels.policy }} is invalid, or evictions do not reach its gate, so a drain could
            destroy data. Run: nodeevictor doctor
          runbook: docs/alerts.md#nodeevictorpolicynotguarded

      # The daemon undoes the change, usually between two scrapes, so the time of it counts too.
      - alert: NodeevictorWebhookFailsOpen
        expr: |
          max by (cluster, namespace) (nodeevictor_webhook_fails_open) == 1
          or
          time() - max by (cluster, namespace) (
            max_over_time(nodeevictor_last_fail_open_timestamp_seconds[30m])
          ) < 30 * 60
        labels:
          severity: critical
        annotations:
          summary: The webhook was changed to fail open.
          description: >-
            Something set failurePolicy to Ignore on the webhook nodeevictor. While it is so, an
            eviction that gets no answer is allowed.
          runbook: docs/alerts.md#nodeevictorwebhookfailsopen

      - alert: NodeevictorNoLeader
        expr: max by (cluster, namespace) (nodeevictor_leader) == 0 or absent(nodeevictor_leader)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No replica of nodeevictor leads.
          description: >-
            No replica holds the Lease, or none is scraped. Guarded pods stay held, no drain
            advances, and the other alerts are blind. Run: nodeevictor status
          runbook: docs/alerts.md#nodeevictornoleader

      - alert: NodeevictorPausedTooLong
        expr: |
          max by (cluster, namespace, scope, name) (max_over_time(nodeevictor_paused[2m])) == 1
          unless on (cluster, namespace, scope, name)
          max_over_time(nodeevictor_pause_end_timestamp_seconds[2m]) > time()
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: A pause has lasted four hours.
          description: >-
            The {{ $labels.scope }} {{ $labels.name }} is still paused, so the drains that it
            covers cannot finish. Run: nodeevictor status
          runbook: docs/alerts.md#nodeevictorpausedtoolong

      # Under `gate: Budget` the PDB is meant to be tight at all times.
      - alert: NodeevictorBudgetLeftTight
        expr: |
          max by (cluster, namespace, policy) (nodeevictor_budgets_tightened) > 0
          unless on (cluster, namespace, policy) (
            nodeevictor_policy_info{gate="Budget"}
            or nodeevictor_zone_open
            or nodeevictor_copy_left_bytes
            or nodeevictor_hold_age_seconds < 12 * 3600
            or nodeevictor_paused_hold_end_timestamp_seconds > time()
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A PodDisruptionBudget is tight with no drain at work.
          description: >-
            The budget of {{ $labels.policy }} still allows no eviction, so autoscalers will not
            start on its nodes. Look for a forgotten cordon: nodeevictor status
          runbook: docs/alerts.md#nodeevictorbudgetlefttight

      - alert: NodeevictorCertificateExpiring
        expr: |
          min by (cluster, namespace) (nodeevictor_certificate_expiry_timestamp_seconds) - time()
          < 7 * 24 * 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The webhook's certificate expires within a week.
          description: >-
            It has {{ $value | humanizeDuration }} left. After that, every eviction of a guarded
            pod fails, and so does every drain of its node.
          runbook: docs/alerts.md#nodeevictorcertificateexpiring
