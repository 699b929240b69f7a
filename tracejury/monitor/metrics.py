"""Decides what the monitor watches, and which of it may roll a release back."""

from collections.abc import Mapping
from dataclasses import dataclass

from alerts.config import EXPERIENCE_SIGNALS, MEASURED_SIGNALS, MonitorConfig, SignalConfig
from alerts.evidence import MetricFamily
from alerts.notify.alert import Severity
from scorers.config import Criterion
from scorers.judges.calibration import Calibration
from tracejury.config import Config
from tracejury.store import documents
from tracejury.store.connection import Store
from tracejury.store.counts import Counted

_OF_LITTLE_NOTE = ("tokens", "errors")  # Unless the config names them, a notice about these is only for information.


@dataclass(slots=True, frozen=True)
class Metric:
    """This is a criterion or a signal, as a yes or no for each session."""

    name: str
    family: MetricFamily
    gates: bool
    severity: Severity  # A notice that it got worse has this severity.
    ratio: float  # It must be this many times worse to count.
    delay: float  # The latest seconds are left out, since sessions in them are still open.
    scorer_version: str = ""
    is_p0: bool = False
    is_final: bool = False  # No later turn can undo a failure.
    by_turn: bool = False  # It can be counted for each turn.
    signal: SignalConfig | None = None

    @property
    def counted(self) -> Counted:
        if self.signal:
            return Counted.SIGNAL_VALUES
        return Counted.RULE_VERDICTS if self.family == "rule" else Counted.JUDGE_VERDICTS

    @property
    def is_measured(self) -> bool:
        return self.signal is not None and self.name in MEASURED_SIGNALS


def metrics_of(
    store: Store, config: Config, scorer_versions: Mapping[str, str], signals: Mapping[str, SignalConfig]
) -> list[Metric]:
    """Returns the signals first, so that an alert names what users felt where it can."""
    metrics = [_of_signal(name, signal, config) for name, signal in signals.items()]
    calibrated = {
        (item.criterion, item.scorer_version) for item in documents.every(store, Calibration) if item.calibrated
    }
    for criterion in config.rubric:
        if version := scorer_versions.get(criterion.name):
            metrics.append(_of_criterion(criterion, version, (criterion.name, version) in calibrated, config.monitor))
    return metrics


def _of_signal(name: str, signal: SignalConfig, config: Config) -> Metric:
    is_named = name in config.signals
    return Metric(
        name=name,
        family="experience" if name in EXPERIENCE_SIGNALS else "business",
        gates=is_named,
        severity="info" if name in _OF_LITTLE_NOTE and not is_named else "warning",
        ratio=signal.ratio or config.monitor.ratio,
        delay=config.monitor.delay if signal.delay is None else signal.delay,
        signal=signal,
    )


def _of_criterion(criterion: Criterion, scorer_version: str, is_calibrated: bool, config: MonitorConfig) -> Metric:
    is_rule = criterion.rule is not None
    is_trusted = is_rule or is_calibrated or criterion.gate_uncalibrated
    return Metric(
        name=criterion.name,
        family="rule" if is_rule else "judge",
        gates=is_trusted and criterion.priority != "P2",
        severity="info" if criterion.priority == "P2" else "warning",
        ratio=config.ratio,
        delay=config.delay,
        scorer_version=scorer_version,
        is_p0=criterion.priority == "P0",
        is_final=criterion.is_final or not is_rule,
        by_turn=is_rule and criterion.asked_of != "session",
    )
