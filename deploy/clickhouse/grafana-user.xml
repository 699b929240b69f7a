<!-- For users.d. It reads what the dashboards show, and no table or view that has text. -->
<clickhouse>
  <profiles>
    <grafana>
      <readonly>1</readonly>
      <!-- Grafana's plugin sets this on every query. -->
      <constraints>
        <max_execution_time><changeable_in_readonly/></max_execution_time>
      </constraints>
    </grafana>
  </profiles>
  <users>
    <grafana>
      <password from_env="GRAFANA_STORE_PASSWORD"/>
      <profile>grafana</profile>
      <networks><ip>::/0</ip></networks>
      <grants>
        <query>GRANT SELECT ON tracejury.alerts</query>
        <query>GRANT SELECT ON tracejury.comparisons</query>
        <query>GRANT SELECT ON tracejury.histograms</query>
        <query>GRANT SELECT ON tracejury.judge_calls</query>
        <query>GRANT SELECT ON tracejury.minute_rows</query>
        <query>GRANT SELECT ON tracejury.model_usage</query>
        <query>GRANT SELECT ON tracejury.offline_scores</query>
        <query>GRANT SELECT ON tracejury.rates</query>
        <query>GRANT SELECT ON tracejury.releases</query>
        <query>GRANT SELECT ON tracejury.topics</query>
        <query>GRANT SELECT ON tracejury.traffic</query>
      </grants>
    </grafana>
  </users>
</clickhouse>
