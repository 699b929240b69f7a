"""Informational alerts, which page nobody: input drift, a changed judge, and a criterion that predicts nothing."""

import math
from typing import Any

from alerts.notify.alert import Alert, AlertKind, Diagnosis
from alerts.stats.drift import LEAST_REFERENCE
from alerts.stats.rates import difference_z
from tracejury.monitor.alert.incidents import IncidentTracker
from tracejury.monitor.load import DAY, Deployment
from tracejury.monitor.metrics import Metric
from tracejury.monitor.prediction import Predictions
from tracejury.store.examples import InputTrait, input_traits
from tracejury.store.judgements import JudgeVersionsCompared, compare_judge_versions

_NOTABLE_GAIN = 0.15  # Minimum rise in a trait's share. With much traffic, trivial rises are significant too.
_BEYOND_DOUBT = 5.0  # Minimum z-score.
_MOST_SHIFTS = 6


def check_inputs(deployment: Deployment, incidents: IncidentTracker) -> None:
    """Check each serving version for input drift: its last day, at most half of its life, against before."""
    for version, traffic in deployment.traffic.items():
        if traffic.last < deployment.last - 60 or traffic.total < 2 * LEAST_REFERENCE:
            continue
        split = max(traffic.last - DAY, (traffic.first + traffic.last + 1) // 2)
        span = deployment.minutes(split - deployment.reference_minutes, traffic.last)
        shifts = _shifts(input_traits(deployment.store, span, version, split))
        if not shifts:
            continue
        alert = _notice(
            deployment,
            "input_drift",
            f"The inputs of {deployment.service} {version} have changed: {'; '.join(shifts[:_MOST_SHIFTS])}.",
            version=version,
            since=split * 60,
            advice="See whether the criteria and the offline cases cover the new traffic.",
            link=deployment.link(service=deployment.service),
        )
        incidents.report(("inputs", version), alert.model_copy, resolve_after=6 * 3600)


def _shifts(traits: list[InputTrait]) -> list[str]:
    if not traits or min(traits[0].before, traits[0].after) < LEAST_REFERENCE:
        return []
    everyone, *traits = traits
    shifts = []
    for trait in traits:
        before = trait.before / everyone.before
        after = trait.after / everyone.after
        is_notable = before == 0 if trait.kind == "tool" else after - before >= _NOTABLE_GAIN
        if is_notable and difference_z(after, everyone.after, before, everyone.before) >= _BEYOND_DOUBT:
            shifts.append(f"{after:.0%} of sessions have {_describe(trait)}, up from {before:.0%}")
    return shifts


def _describe(trait: InputTrait) -> str:
    if trait.kind == "opening":
        return f"a {trait.name} first message"
    return f"the {trait.kind} {trait.name or '(none)'}"


def check_judges(deployment: Deployment, metrics: list[Metric], incidents: IncidentTracker) -> None:
    """Notify once if a new judge version fails significantly more or fewer of the same sessions than the old one."""
    for metric in metrics:
        subject = "judge", metric.name, metric.scorer_version
        if metric.family != "judge" or len(deployment.judge_versions(metric.name)) < 2 or incidents.last(*subject):
            continue
        compared = compare_judge_versions(deployment.store, metric.name, metric.scorer_version, deployment.service)
        if compared and _differ_clearly(compared[0]):
            incidents.report(subject, _judge_notice(deployment, metric, compared[0]).model_copy, resolve_after=86400)


def _differ_clearly(versions: JudgeVersionsCompared) -> bool:
    """Return whether McNemar's test on the discordant sessions exceeds a z-score of 3."""
    return abs(versions.stricter - versions.milder) > 3 * math.sqrt(versions.stricter + versions.milder)


def _judge_notice(deployment: Deployment, metric: Metric, versions: JudgeVersionsCompared) -> Alert:
    text = (
        f"The judge changed: on the same {versions.sessions:,} sessions, version {metric.scorer_version}"
        f" fails {versions.rate:.1%} and version {versions.other_version} fails {versions.other_rate:.1%}."
    )
    return _notice(
        deployment,
        "judge_changed",
        f"The rate of {metric.name} in {deployment.service} moved with its judge, and not with the agent.",
        metric=metric.name,
        rate=versions.rate,
        baseline_rate=versions.other_rate,
        diagnosis=Diagnosis(cause="judge", text=text),
        advice="Calibrate the new judge version. The two are never mixed in a comparison.",
    )


def check_predictions(deployment: Deployment, predictions: Predictions, incidents: IncidentTracker) -> None:
    for standing in predictions.criteria:
        if standing.status in ("predicts_nothing", "stopped_predicting"):
            alert = _notice(
                deployment,
                "criterion_not_predictive",
                f"{deployment.service}: {standing.text}",
                metric=standing.criterion,
                advice="Unless it guards a policy, see whether it still asks what users care about.",
            )
            incidents.report(("prediction", standing.criterion), alert.model_copy, resolve_after=86400)


def _notice(deployment: Deployment, kind: AlertKind, summary: str, **facts: Any) -> Alert:
    key = deployment.key
    return Alert(kind=kind, summary=summary, severity="info", service=key.service, environment=key.environment, **facts)
