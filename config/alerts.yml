# Sample alert rules for Prometheus. Name this file under `rule_files`, and scrape each cluster's
# brokers as one job whose name starts with "klamm". docs/manual/operations.md explains the metrics.
groups:
  - name: klamm
    rules:
      - alert: KlammBrokerDown
        expr: up{job=~"klamm.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or is still starting."

      - alert: KlammBrokerUnhealthy
        expr: klamm_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is unhealthy. Its /health says why."

      - alert: KlammNoSingleController
        expr: sum by (job) (klamm_controller) != 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} controllers."

      - alert: KlammPartitionsOffline
        expr: max by (job) (klamm_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader."

      - alert: KlammPartitionsUnderMinIsr
        expr: sum by (job) (klamm_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} refuse writes with acks=all."

      - alert: KlammPartitionsUnderReplicated
        expr: sum by (job) (klamm_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have a replica out of sync."

      - alert: KlammIsrFlapping
        expr: rate(klamm_isr_shrinks_total[5m]) > 0 and rate(klamm_isr_expands_total[5m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Followers of {{ $labels.instance }} keep falling out of sync and returning."

      - alert: KlammEventLoopLate
        expr: histogram_quantile(0.9, rate(klamm_event_loop_delay_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of CPU, and every request waits."

      - alert: KlammProduceSlow
        expr: >-
          histogram_quantile(0.99, rate(klamm_request_duration_seconds_bucket{api="Produce"}[5m]))
          > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One write in a hundred takes over a second on {{ $labels.instance }}."

      - alert: KlammProduceErrors
        expr: rate(klamm_request_errors_total{api="Produce"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing writes with {{ $labels.error }}."

      - alert: KlammCompactionBehind
        expr: max_over_time(klamm_log_cleaner_behind_partitions[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Compaction on {{ $labels.instance }} is behind, and throttles producers. The log says which."

      - alert: KlammCompactionFailing
        expr: klamm_log_cleaner_uncleanable_partitions > 0 or (klamm_log_cleaner_time_since_last_run_seconds > 600 and klamm_log_cleaner_dirty_bytes > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not compact some logs, so they grow without a limit."

      # Where a group has never committed, its lag is the whole log, even if it has caught up.
      - alert: KlammGroupFallingBehind
        expr: >-
          (klamm_group_lag - klamm_group_lag_never_committed or klamm_group_lag) > 10000
          and deriv((klamm_group_lag - klamm_group_lag_never_committed or klamm_group_lag)[10m:]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is {{ $value }} behind on {{ $labels.topic }}, and losing."

      # A consumer that began at the end commits with its first record. Leave out the groups that
      # keep their offsets elsewhere, as with {group!~"spark-.*"}.
      - alert: KlammGroupNeverCommits
        expr: delta(klamm_group_lag_never_committed[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Records keep coming to {{ $labels.topic }}, and {{ $labels.group }} has yet to commit there."

      - alert: KlammGroupLostRecords
        expr: delta(klamm_group_expired_unread[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.topic }} expire before {{ $labels.group }} reads them."

      - alert: KlammMetricsIncomplete
        expr: klamm_group_lag_complete == 0 or klamm_series_omitted > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leaves out the lag of some groups, or some logs."
