# Add this to `rule_files`. It expects every tracejury process to be scraped under the job `tracejury`.
groups:
  - name: tracejury-quality
    rules:
      - record: service_metric:tracejury_failure_rate:weighted
        expr: >
          sum by (service, environment, metric) (
            tracejury_failure_rate * on (job, instance, service, environment, version) group_left tracejury_release_sessions)
          / sum by (service, environment, metric) (
            (tracejury_failure_rate * 0 + 1) * on (job, instance, service, environment, version) group_left tracejury_release_sessions)
      - record: version:tracejury_session_cost_dollars:mean
        expr: max by (service, environment, version) (tracejury_release_cost_dollars / tracejury_release_sessions)
      # These repeat tracejury's own decisions. A threshold on a failure rate would fire by chance.
      - alert: TracejuryRollBack
        expr: max by (service, environment, version) (tracejury_release_decision{decision="rollback"}) == 1
        labels: {severity: critical}
        annotations: {summary: "Roll back {{ $labels.service }} {{ $labels.version }}. It has served in the last hour."}
      - alert: TracejuryReleaseHeld
        expr: max by (service, environment, version) (tracejury_release_decision{decision="held"}) == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.service }} {{ $labels.version }} waits for a person to decide."}
      - alert: TracejuryQualityAlert
        expr: max by (service, environment, version, kind, severity) (tracejury_open_alerts{kind=~"drift|p0_failure"}) > 0
        annotations: {summary: "{{ $labels.service }} {{ $labels.version }} has an open {{ $labels.kind }} alert."}

  - name: tracejury-health
    rules:
      - alert: TracejuryDown
        expr: up{job="tracejury"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "tracejury on {{ $labels.instance }} does not answer."}
      - alert: TracejuryStuck
        expr: tracejury_stuck_parts > 0 or tracejury_failing_loops > 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "A part of tracejury on {{ $labels.instance }} is stuck or failing. /readyz names it."}
      - alert: TracejuryBehind
        expr: max(tracejury_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "tracejury is over five minutes behind its log, so its decisions are that old."}
      - alert: TracejuryLosesRecords
        expr: increase(tracejury_lost_records_total[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Records of the log were damaged, or expired unread."}
      - alert: TracejuryRefusesTraces
        expr: rate(tracejury_rejects_total{status="503"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "tracejury on {{ $labels.instance }} cannot write to its log."}
      - alert: TracejuryCannotDeliver
        expr: rate(tracejury_delivery_failures_total[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Alerts do not reach a {{ $labels.format }} webhook."}
      - alert: TracejuryConfigNotInForce
        expr: tracejury_config_last_reload_successful == 0 or tracejury_config_restart_required > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The config on {{ $labels.instance }} is invalid, or needs a restart."}
      - alert: TracejuryConfigsDiffer
        expr: count(count by (hash) (tracejury_config_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "tracejury's processes run different configs."}
