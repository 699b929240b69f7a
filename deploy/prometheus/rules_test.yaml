# promtool test rules deploy/prometheus/rules_test.yaml
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tracejury_failure_rate{service="shop",version="1",metric="m"}', values: 0.125x30}
      - {series: 'tracejury_failure_rate{service="shop",version="2",metric="m"}', values: 0.625x30}
      - {series: 'tracejury_release_sessions{service="shop",version="1"}', values: 300x30}
      - {series: 'tracejury_release_sessions{service="shop",version="2"}', values: 100x30}
      - {series: 'tracejury_release_cost_dollars{service="shop",version="2"}', values: 25x30}
      - {series: 'tracejury_release_decision{service="shop",version="2",decision="held"}', values: 0x9 1x9 0x10}
      - {series: 'tracejury_release_decision{service="shop",version="2",decision="rollback"}', values: 0x19 1x10}
      - {series: 'tracejury_open_alerts{service="shop",kind="drift",severity="warning"}', values: 0x19 1x10}
      - {series: 'up{job="tracejury",instance="a"}', values: 1x19 0x10}
      - {series: 'tracejury_failing_loops{instance="b"}', values: 0x9 1x20}
      - {series: 'tracejury_lag_seconds{instance="b"}', values: 0+40x30}
      - {series: 'tracejury_lost_records_total{instance="b"}', values: 0x19 3x10}
      - {series: 'tracejury_rejects_total{instance="b",status="503"}', values: 0x9 1+1x20}
      - {series: 'tracejury_delivery_failures_total{format="slack"}', values: 0x9 1+1x20}
      - {series: 'tracejury_config_last_reload_successful{instance="b"}', values: 1x9 0x20}
      - {series: 'tracejury_config_info{instance="a",hash="1"}', values: 1x30}
      - {series: 'tracejury_config_info{instance="b",hash="2"}', values: _ _ _ _ _ _ _ _ _ _ 1x20}
    promql_expr_test:
      - expr: service_metric:tracejury_failure_rate:weighted + 0
        eval_time: 5m
        exp_samples: [{labels: '{service="shop",metric="m"}', value: 0.25}]
      - expr: version:tracejury_session_cost_dollars:mean + 0
        eval_time: 5m
        exp_samples: [{labels: '{service="shop",version="2"}', value: 0.25}]
      - {expr: ALERTS, eval_time: 5m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{alertname="TracejuryReleaseHeld"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="TracejuryRollBack"}', value: 1}
          - {labels: '{alertname="TracejuryQualityAlert"}', value: 1}
          - {labels: '{alertname="TracejuryDown"}', value: 1}
          - {labels: '{alertname="TracejuryStuck"}', value: 1}
          - {labels: '{alertname="TracejuryBehind"}', value: 1}
          - {labels: '{alertname="TracejuryLosesRecords"}', value: 1}
          - {labels: '{alertname="TracejuryRefusesTraces"}', value: 1}
          - {labels: '{alertname="TracejuryCannotDeliver"}', value: 1}
          - {labels: '{alertname="TracejuryConfigNotInForce"}', value: 1}
          - {labels: '{alertname="TracejuryConfigsDiffer"}', value: 1}
