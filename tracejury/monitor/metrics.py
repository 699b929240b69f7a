"""The metrics that the monitor tracks, and each one's role in a release decision."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from alerts.config import EXPERIENCE_SIGNALS, MEASURED_SIGNALS, MonitorConfig, SignalConfig
from alerts.evidence import GATING, Comparison, Method, MetricFamily, MetricRole, is_outcome
from alerts.notify.alert import Severity
from alerts.notify.wording import GOOD_SHARE
from alerts.standards import MetricKind
from scorers.config import Criterion
from scorers.groups import RuleGroup, rule_groups
from scorers.judges.calibration import Calibration
from tracejury.config import Config
from tracejury.store import objects
from tracejury.store.connection import Store
from tracejury.store.counts import Counted

_OF_LITTLE_NOTE = ("tokens", "errors")  # Their notices have severity `info`, unless the config names them.
# An agent that gives up at once is quick, cheap and free of errors.
_NO_OUTCOMES = (*MEASURED_SIGNALS, "errors", "unanswered")
# Roles of the derived signals that the config does not name.
_DEFAULT_ROLES: dict[str, MetricRole] = {
    **dict.fromkeys(_NO_OUTCOMES, "watched"),
    **dict.fromkeys(("complaint", "repeated_question", "asks_for_human"), "complaint"),
    "handoff": "transfer",
    "unanswered": "missing",
}


@dataclass(slots=True, frozen=True)
class Metric:
    """A criterion, a group of rules or a signal, as a binary failure for each session."""

    name: str
    family: MetricFamily
    role: MetricRole
    severity: Severity  # Of a notice that it got worse.
    ratio: float  # Ratio of failure rates that the null hypothesis allows.
    delay: float  # Most recent seconds to leave out, since their sessions may still be open.
    scorer_version: str = ""
    is_p0: bool = False
    is_final: bool = False  # No later turn can undo a failure.
    signal: SignalConfig | None = None
    members: tuple[str, ...] = ()  # The rules of a group.

    @property
    def gates(self) -> bool:
        return self.role in GATING

    @property
    def counted(self) -> Counted:
        return Counted.SIGNAL_VALUES if self.signal else Counted(self.family)

    @property
    def is_criterion(self) -> bool:
        return self.family in ("rule", "judge")

    @property
    def by_turn(self) -> bool:
        """Whether the metric has a verdict for each turn."""
        return self.family in ("rule", "group")

    @property
    def is_measured(self) -> bool:
        return self.signal is not None and self.name in MEASURED_SIGNALS

    @property
    def is_posted_outcome(self) -> bool:
        return self.signal is not None and self.role in ("outcome", "advisory") and self.name not in _DEFAULT_ROLES

    @property
    def kind(self) -> MetricKind:
        return MetricKind(self.role, is_outcome(self.role, self.family), self.ratio)

    def blank_comparison(self, method: Method) -> Comparison:
        has_no_scale = self.signal and self.signal.threshold is None and not self.is_measured
        return Comparison(
            metric=self.name,
            family=self.family,
            role=self.role,
            gates=self.gates,
            method=method,
            is_p0=self.is_p0,
            members=list(self.members),
            note="its scale is unknown, so set its `threshold` under `signals`" if has_no_scale else "",
        )


def good_share_of(outcome: Metric) -> Metric:
    """Return the metric that a session fails if it has no good value of a posted outcome."""
    return replace(outcome, name=outcome.name + GOOD_SHARE, role="missing", ratio=1.0)


def calibrations(store: Store) -> dict[tuple[str, str], Calibration]:
    """Return each criterion and scorer version's calibration: of the command's and the review's, the larger."""
    stored = sorted(objects.every(store, Calibration), key=lambda item: (item.labels, not item.changed_on_repeat.of))
    return {(item.criterion, item.scorer_version): item for item in stored}


def calibrated_judges(store: Store) -> set[tuple[str, str]]:
    return {key for key, item in calibrations(store).items() if item.calibrated}


def metrics_of(
    config: Config,
    scorer_versions: Mapping[str, str],
    signals: Mapping[str, SignalConfig],
    calibrated: Collection[tuple[str, str]],
) -> list[Metric]:
    """Return all metrics, with signals first so that an alert prefers to name what users felt."""
    metrics = [_of_signal(name, signal, config) for name, signal in signals.items()]
    for criterion in config.rubric:
        if version := scorer_versions.get(criterion.name):
            metrics.append(_of_criterion(criterion, version, (criterion.name, version) in calibrated, config.monitor))
    return metrics + [_of_group(group, scorer_versions, config) for group in rule_groups(config.rubric)]


def _of_signal(name: str, signal: SignalConfig, config: Config) -> Metric:
    is_named = name in config.signals
    named_role: MetricRole = "criterion" if name in _NO_OUTCOMES else "outcome"
    return Metric(
        name=name,
        family="experience" if name in EXPERIENCE_SIGNALS else "business",
        role=named_role if is_named else _DEFAULT_ROLES.get(name, "advisory"),
        severity="info" if name in _OF_LITTLE_NOTE and not is_named else "warning",
        ratio=signal.ratio or config.monitor.ratio,
        delay=config.monitor.delay if signal.delay is None else signal.delay,
        signal=signal,
    )


def _of_criterion(criterion: Criterion, scorer_version: str, is_calibrated: bool, config: MonitorConfig) -> Metric:
    is_rule = criterion.rule is not None
    return Metric(
        name=criterion.name,
        family="rule" if is_rule else "judge",
        role=_role_of(criterion, is_calibrated),
        severity="info" if criterion.priority == "P2" else "warning",
        ratio=config.ratio,
        delay=config.delay,
        scorer_version=scorer_version,
        is_p0=criterion.priority == "P0",
        is_final=criterion.is_final or not is_rule,
    )


def _role_of(criterion: Criterion, is_calibrated: bool) -> MetricRole:
    if criterion.priority == "P2":
        return "watched"
    if criterion.rule:
        return "member" if criterion.counts_as else "criterion"
    return "outcome" if is_calibrated or criterion.gate_uncalibrated else "advisory"


def _of_group(group: RuleGroup, scorer_versions: Mapping[str, str], config: Config) -> Metric:
    return Metric(
        name=group.name,
        family="group",
        role=group.role,
        severity="warning",
        ratio=config.monitor.ratio,
        delay=config.monitor.delay,
        scorer_version=group.version(scorer_versions),
        members=tuple(group.criteria),
    )
