"""The pick step of closing: decide whether a session keeps its text. `samplers/pick.py` has the sampling design."""

from collections import defaultdict

from alerts.config import SignalConfig
from samplers.pick import Past, Pick, pick
from samplers.risk import HighRiskReason, TopicRisk, assess
from scorers.verdict import Verdict
from tracejury.profiles import Profile
from tracejury.store.connection import Store
from tracejury.store.filters import DeploymentKey
from tracejury.store.past import load_hours, load_past, load_undecided
from tracejury.store.sessions import SessionRow
from tracejury.store.signals import SignalMeanings, signal_meanings
from tracejury.worker.batch import Batch, start_of
from tracejury.worker.join import JoinedSession
from tracejury.worker.settings import Settings

_DECISIONS_TTL = 15.0  # Seconds for which release decisions are cached.
_SAME_INSTANT = 0.001  # Stored times are rounded to a millisecond.


class Picker:
    """The sampler, with each deployment's recent traffic, on which inclusion probabilities depend."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self.one_in = 1.0  # 3 if this worker closes a third of the sessions.
        self._pasts: dict[DeploymentKey, Past] = {}
        self._meanings: SignalMeanings = signal_meanings(store, lambda _: {})
        self._decisions_read_at: dict[DeploymentKey, float] = {}

    def prepare(self, batch: Batch) -> None:
        """Load the traffic history and the signal thresholds that `pick` needs for this batch."""
        minutes: dict[DeploymentKey, set[float]] = defaultdict(set)
        for session in batch.closed:
            deployment = DeploymentKey(session.key.service, session.key.environment)
            minutes[deployment].update(start_of(turn) // 60 * 60 for turn in session.turns.values())
        for deployment, starts in minutes.items():
            if deployment not in self._pasts:
                self._pasts[deployment] = load_past(self._store, deployment)
            self._pasts[deployment].one_in = self.one_in
            load_hours(self._store, deployment, self._pasts[deployment], starts)
            self._read_decisions(deployment, min(starts), now=batch.closed[-1].closed)

        names = {"handoff", *(signal.name for signals in batch.signals.values() for signal in signals)}

        def wanted(service: str) -> dict[str, SignalConfig]:
            return {
                name: signal for name, signal in self._settings.of(service).config.all_signals.items() if name in names
            }

        self._meanings = signal_meanings(self._store, wanted)

    def pick(
        self,
        row: SessionRow,
        joined: JoinedSession,
        verdicts: list[Verdict],
        topic: TopicRisk | None,
        profile: Profile,
        batch: Batch,
        earlier: SessionRow | None,
    ) -> None:
        """Set the row's `picked`, its inclusion probability and `has_text`.

        `earlier` is a row of the same session that was already picked. Without one, the session enters the history.
        """
        signals = row.signals | _posted_signals(row, joined.closed_at, batch)
        meanings = self._meanings(row.service)
        bad = [name for name, value in signals.items() if name in meanings and meanings[name].is_bad(value)]
        failed = [verdict.criterion for verdict in verdicts if verdict.finding.status == "fail"]
        priorities: dict[str, str] = {criterion: profile.priorities[criterion] for criterion in failed}
        risk = assess(joined.session, row.tools, priorities, bad, topic, profile.config.sampling.high_risk)
        if earlier:
            # The pick is fixed at the first close, or its probability would depend on the future. A session that
            # becomes high-risk later still keeps its text, but is not judged.
            chosen = Pick(earlier.picked, earlier.probability, earlier.base_rate, tuple(earlier.reasons))
            is_risky_now = any(not reason.startswith(HighRiskReason.FEEDBACK) for reason in risk.always)
            keeps_text = chosen.picked or is_risky_now or (earlier.has_text and not _may_get_its_id(earlier))
        else:
            draw = profile.masker.hasher.draw(row.service, row.id)
            past = self._pasts[DeploymentKey(row.service, row.environment)]
            chosen = pick(risk, row.version, row.started_at, draw, past, profile.config.sampling)
            keeps_text = chosen.picked
        row.picked = chosen.picked
        row.probability = chosen.probability
        row.base_rate = chosen.base_rate
        row.reasons = list(chosen.reasons)
        # Its root span may yet name a picked conversation, and by then the raw text is gone.
        keeps_text |= _may_get_its_id(row)
        row.has_text = keeps_text and profile.config.deidentify.store_text

    def _read_decisions(self, deployment: DeploymentKey, earliest_start: float, now: float) -> None:
        is_stale = now - self._decisions_read_at.get(deployment, 0) >= _DECISIONS_TTL
        profile = self._settings.of(deployment.service)
        if all(profile.priorities[name] == "P2" for name in profile.judge.versions):
            self._pasts[deployment].undecided = None
        elif is_stale and profile.config.deidentify.store_text:
            self._pasts[deployment].undecided = load_undecided(self._store, deployment, earliest_start)
            self._decisions_read_at[deployment] = now


def _may_get_its_id(row: SessionRow) -> bool:
    return "unfinished" in row.end_states and "session_id" in row.gaps


def _posted_signals(row: SessionRow, closed_at: float, batch: Batch) -> dict[str, float]:
    """Return the signals posted before the session closed, so that a replay sees what the first run saw."""
    values = {}
    for name in (*row.trace_ids, *row.response_ids, row.id):
        for signal in batch.signals.get(name, ()):
            is_for_it = signal.is_for(row.service, row.environment)
            if is_for_it and signal.sequence / 1e9 <= closed_at + _SAME_INSTANT:
                values[signal.name] = signal.value
    return values
