"""Writes the dashboards beside this file. Change them here: python deploy/grafana/dashboards.py"""

import json
from pathlib import Path

SOURCE = {"type": "grafana-clickhouse-datasource", "uid": "tracejury"}
HERE = "service = ${service:sqlstring} AND environment = ${environment:sqlstring}"
SHOWN = f"{HERE} AND $__timeFilter(time)"
JUDGED = f"{HERE} AND $__timeFilter(judged_at)"
RATE = "sum(weighted_failed) / sum(weighted_scored)"
VARIABLES = {
    "service": "SELECT DISTINCT service FROM minute_rows ORDER BY 1",
    "environment": "SELECT DISTINCT environment FROM minute_rows WHERE service = ${service:sqlstring}"
    " ORDER BY environment LIKE 'prod%' DESC, 1",
}


Panel = tuple[str, str | None, str]  # the title, the unit of a time series, and the query


def over_time(title: str, unit: str, label: str, value: str, source: str, where: str, time: str = "time") -> Panel:
    sql = f"SELECT $__timeInterval({time}) AS bucket, {label} AS label, {value} AS value FROM {source} WHERE {where}"
    return title, unit, f"{sql} GROUP BY bucket, label HAVING isFinite(value) ORDER BY bucket"


def table(title: str, sql: str) -> Panel:
    return title, None, sql


def rates(families: str, what: str, verb: str) -> list[Panel]:
    # Scorer versions are never mixed, so each has its own line.
    label = f"concat_ws(' ', metric, '{verb} on', version, left(scorer_version, 6))"
    where = f"{SHOWN} AND family IN {families}"
    return [
        over_time(f"{what} by version", "percentunit", label, RATE, "rates", where),
        table(
            f"{what} in this period",
            f"SELECT metric, version, scorer_version, {RATE} AS bad_share, sum(scored) AS n FROM rates WHERE {where}"
            " GROUP BY ALL HAVING n > 0 ORDER BY bad_share DESC",
        ),
        table(
            f"{what} by segment",
            f"SELECT metric, segment, version, scorer_version, {RATE} AS bad_share, sum(scored) AS n FROM rates"
            f" WHERE {where} GROUP BY ALL HAVING n > 0 ORDER BY bad_share DESC LIMIT 100",
        ),
    ]


TOPIC_NAMES = "(SELECT topic, name FROM topics WHERE service = ${service:sqlstring}) AS names USING topic"
TOPICS = [
    over_time("Sessions by topic", "short", "name", "sum(sessions)", f"traffic JOIN {TOPIC_NAMES}", SHOWN),
    table(
        "Failures by topic",
        f"SELECT name AS topic_name, metric, scorer_version, sum(weighted_failed) AS failed, {RATE} AS bad_share,"
        f" sum(scored) AS n FROM rates JOIN {TOPIC_NAMES} WHERE {SHOWN}"
        " GROUP BY ALL HAVING failed > 0 ORDER BY failed DESC LIMIT 100",
    ),
]


def percentile(metric: str, unit: str) -> Panel:
    value = "quantileExactWeighted(0.9)(histograms.value, sessions)"
    where = f"{SHOWN} AND metric = '{metric}'"
    return over_time(f"90th percentile of {metric}", unit, "version", value, "histograms", where)


DASHBOARDS = {
    "quality": ("Quality by version", [*rates("('rule', 'judge')", "Failure rate", "fails"), *TOPICS]),
    "releases": (
        "Release comparison",
        [
            table(
                "Decisions",
                "SELECT version, decision, held, baseline, first_seen, arrayStringConcat(reasons, ' ') AS why"
                f" FROM releases WHERE {HERE} ORDER BY first_seen DESC LIMIT 20",
            ),
            table(
                "Each release against its baseline",
                "SELECT version, baseline, metric, role, rate, baseline_rate, points, points_low, points_high, scored,"
                " evidence, threshold, worse, better"
                f" FROM comparisons WHERE {HERE} AND scored > 0 AND rate + baseline_rate > 0"
                " ORDER BY worse DESC, better DESC, evidence DESC LIMIT 100",
            ),
            table(
                "Offline scores",
                "SELECT version, criterion, pass_rate, total FROM offline_scores"
                " WHERE service = ${service:sqlstring} ORDER BY version DESC LIMIT 100",
            ),
            over_time("Sessions by version", "short", "version", "sum(sessions)", "traffic", SHOWN),
        ],
    ),
    "signals": (
        "Signals",
        [*rates("('signal')", "Bad signals", "is bad"), percentile("latency", "s"), percentile("tokens", "short")],
    ),
    "sampling": (
        "Sampling and cost",
        [
            over_time(
                "Share of sessions picked", "percentunit", "version", "sum(picked) / sum(sessions)", "traffic", SHOWN
            ),
            over_time("Uniform rate", "percentunit", "version", "min(base_rate)", "traffic", SHOWN),
            over_time(
                "Judge tokens",
                "short",
                "criterion",
                "sum(input_tokens + output_tokens)",
                "judge_calls",
                JUDGED,
                "judged_at",
            ),
            over_time("Agent cost by version", "currencyUSD", "version", "sum(cost)", "model_usage", SHOWN),
            table(
                "Agent cost for each session",
                "SELECT version, spent / served AS cost, tokens / served AS tokens_per_session FROM"
                " (SELECT version, sum(cost) AS spent, sum(input_tokens + output_tokens) AS tokens"
                f" FROM model_usage WHERE {SHOWN} GROUP BY version) AS used"
                f" JOIN (SELECT version, sum(sessions) AS served FROM traffic WHERE {SHOWN} GROUP BY version) AS seen"
                " USING version ORDER BY version",
            ),
            table(
                "Agent tokens by model",
                "SELECT model, version, sum(input_tokens) AS input, sum(cache_read_tokens) AS cached,"
                f" sum(output_tokens) AS output, sum(cost) AS spent FROM model_usage WHERE {SHOWN}"
                " GROUP BY ALL ORDER BY input DESC LIMIT 100",
            ),
            over_time("Judge cost", "none", "criterion", "sum(cost)", "judge_calls", JUDGED, "judged_at"),
        ],
    ),
    "health": (
        "Pipeline health",
        [
            table(
                "Open alerts",
                "SELECT opened_at, severity, kind, version, summary FROM alerts"
                f" WHERE resolved_at IS NULL AND (service = '' OR {HERE}) ORDER BY opened_at DESC",
            ),
            over_time("Sessions stored", "short", "service", "sum(sessions)", "traffic", SHOWN),
            over_time(
                "Verdicts that are unknown or error",
                "percentunit",
                "metric",
                "sum(unknown + errors) / sum(scored + unknown + errors)",
                "rates",
                f"{SHOWN} AND family != 'signal'",
            ),
            over_time(
                "Longest wait for the judge",
                "s",
                "criterion",
                "max(dateDiff('second', closed_at, judged_at))",
                "judge_calls",
                JUDGED,
                "judged_at",
            ),
        ],
    ),
}


def panel(number: int, title: str, unit: str | None, sql: str) -> dict[str, object]:
    target = {"refId": "A", "datasource": SOURCE, "editorType": "sql", "format": 0 if unit else 1, "rawSql": sql}
    return {
        "id": number + 1,
        "title": title,
        "type": "timeseries" if unit else "table",
        "datasource": SOURCE,
        "gridPos": {"x": number % 2 * 12, "y": number // 2 * 10, "w": 12, "h": 10},
        "fieldConfig": {"defaults": {"unit": unit, "displayName": "${__field.labels.label}"} if unit else {}},
        "targets": [target],
    }


def render(name: str) -> str:
    title, panels = DASHBOARDS[name]
    variables = [
        {"name": key, "type": "query", "datasource": SOURCE, "query": sql, "refresh": 1}
        for key, sql in VARIABLES.items()
    ]
    dashboard = {"uid": f"tracejury-{name}", "title": title, "tags": ["tracejury"], "schemaVersion": 39}
    dashboard |= {"time": {"from": "now-24h", "to": "now"}, "templating": {"list": variables}}
    dashboard["panels"] = [panel(number, *item) | {"interval": "5m"} for number, item in enumerate(panels)]
    return json.dumps(dashboard, indent=1) + "\n"


if __name__ == "__main__":
    for name in DASHBOARDS:
        (Path(__file__).parent / "dashboards" / f"{name}.json").write_text(render(name))
