"""The query that selects verdicts for human review, each with the reason for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

from samplers.risk import HighRiskReason
from scorers.verdict import Status
from tracejury.store.connection import Store
from tracejury.store.filters import BY_CURRENT_SCORER, IN_PERIOD, Period, current_scorers

LOT = "cityHash64(id, criterion)"  # An item's place in the audit, which is the same under every judge.
_EACH_SOURCE = 200
_AFTER_A_CHANGE = 10
_LOW_CONFIDENCE = 0.7

# Each reason to review a verdict, with its SQL condition, in order of precedence.
_SOURCES = {
    # Thinning by inclusion probability gives a self-weighting pool, so any part of it is an unbiased sample.
    "audit": "judged AND status IN ('pass', 'fail') AND cityHash64(criterion, id, 1) % 1000000 < 1000000 * share",
    "conflict": "status = 'pass'"
    " AND hasAny(arrayMap(rule -> criterion || ' ' || rule, broken), {overlaps:Array(String)})",
    "split_jury": "arrayUniq(votes) > 1",
    "low_confidence": f"ifNull(confidence, 1) < {_LOW_CONFIDENCE}",
    "high_risk": "arrayExists(why -> arrayExists(kind -> startsWith(why, kind), {high_risk:Array(String)}), reasons)",
    "after_change": f"change > 0 AND place <= {_AFTER_A_CHANGE}",
}
SOURCES = tuple(_SOURCES)

_PICKED = f"""
    SELECT id, cityHash64(id, revision) AS hash, version, started_at, probability, reasons,
        arrayFilter((criterion, status) -> status = 'fail', rules.criterion, rules.status) AS broken
    FROM session_rows FINAL WHERE {IN_PERIOD} AND picked AND has_text AND NOT removed AND created_at > {{kept:Int64}}"""
_JUDGED = f"""
    SELECT cityHash64(session_id, revision) AS hash, criterion, status, confidence, votes
    FROM judgement_rows FINAL WHERE {IN_PERIOD} AND {BY_CURRENT_SCORER} AND status != 'not_applicable'"""
_CANDIDATES = f"""
    SELECT id AS session_id, criterion, version, status, source FROM (
        SELECT id, criterion, version, status, started_at, {LOT} AS lot,
            min(probability) OVER (PARTITION BY criterion, version) / probability AS share,
            arrayFirst(time -> time <= started_at, {{changes:Array(Float64)}}) AS change,
            dense_rank() OVER (PARTITION BY version, change ORDER BY started_at, id) AS place,
            arrayJoin(arrayFilter((name, applies) -> applies, {{sources:Array(String)}}, [APPLIES])) AS source
        FROM (
            SELECT id, version, started_at, probability, reasons, broken, criterion, status, confidence, votes,
                true AS judged
            FROM ({_PICKED}) AS picked JOIN ({_JUDGED}) AS judgements USING (hash)
            UNION ALL
            SELECT id, version, started_at, probability, reasons, broken, arrayJoin(broken), 'fail', NULL, [], false
            FROM ({_PICKED}))
        WHERE has({{criteria:Array(String)}}, criterion))
    ORDER BY if(source = 'audit', 0, toUnixTimestamp(started_at)) DESC, lot
    LIMIT {_EACH_SOURCE} BY source, if(source = 'audit', (criterion, version, status), ('', '', ''))"""


@dataclass(slots=True, frozen=True)
class ReviewCandidate:
    session_id: str
    criterion: str
    version: str
    status: Status
    source: str


def review_candidates(
    store: Store,
    period: Period,
    scorer_versions: Mapping[str, str],
    text_kept_since: float,
    overlaps: Iterable[tuple[str, str]],
    change_times: Iterable[float],
    sources: Sequence[str],
) -> list[ReviewCandidate]:
    """Return each verdict once for each of `sources` that selects it.

    The audit's are in random order, and the rest newest first. `overlaps` pairs a judged criterion with a rule that it
    should agree with.
    """
    return store.rows_as(
        ReviewCandidate,
        _CANDIDATES.replace("[APPLIES]", f"array({', '.join(_SOURCES[source] for source in sources)})"),
        **asdict(period),
        **current_scorers(scorer_versions),
        sources=list(sources),
        criteria=list(scorer_versions),
        kept=int(text_kept_since),
        overlaps=[f"{criterion} {rule}" for criterion, rule in overlaps],
        changes=sorted(change_times, reverse=True),
        high_risk=[kind.value for kind in HighRiskReason],
    )
