"""Exposures, the units of analysis in a release comparison, and the SQL that reads them from a session's row.

An exposure is the part of a visit that one version served, and a visit is a run of turns with no long pause. So a
resumed conversation counts again, at that time and for that version. Most sessions are one exposure, and store none.
"""

from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

from alerts.stats.validity import CONVERSATION, TOPIC
from tracejury.store.connection import Store
from tracejury.store.filters import IN_DEPLOYMENT, Minutes

OPEN_ENDED = 4e9  # The `until` of a session's latest visit, in Unix seconds.
ADMITTED_A_DAY = 5
# A stratum is stored as one string: the segment, and then `dimension=value` for each further dimension. The
# topic's value is `id:set:is_unprompted`.
STRATUM_SEPARATOR = "\x1f"


class Exposure(NamedTuple):
    """An element of the column `exposures`, with its fields in that order."""

    version: str
    start: float
    kind: Literal["", "resumed", "switched"]  # A session's first, a later visit's first, or within a visit.
    turns: list[int]  # Empty once late spans have merged it into another, so that its minute is still recounted.
    until: float  # End of the period in which posted signals count for it.
    is_mixed: bool  # Its visit had turns on several versions.
    signals: dict[str, float]


# A query names `WITH {EXPOSURE}`, and reads `session_rows {EACH_EXPOSURE}`.
EACH_EXPOSURE = "LEFT ARRAY JOIN exposures AS stored"
EXPOSURE = f"""notEmpty(exposures) AS is_split,
    toLowCardinality(if(is_split, stored.version, version)) AS own_version,
    if(is_split, stored.start, toFloat64(started_at)) AS own_start,
    if(is_split, stored.until, {OPEN_ENDED}) AS own_until,
    stored.kind AS kind_of_exposure,
    if(is_split, stored.turns, arrayEnumerate(turn_versions)) AS own_turns,
    if(is_split, stored.is_mixed, arrayUniq(turn_versions) > 1) AS is_mixed,
    if(is_split, stored.signals, CAST(signals, 'Map(String, Float64)')) AS derived"""
# Tests a rule's `status` and `failed` turns, which the query names. It passes an exposure that has none of those turns.
HAS_FAILED = "(status = 'fail' AND (NOT is_split OR hasAny(failed, stored.turns)))"
# A signal counts for the visit during or after which it was posted. For a day it also counts for the first visit, which
# may be why the user came back.
IS_POSTED_IN_EXPOSURE = """if(kind_of_exposure = '', posted_time < own_until + 86400,
    posted_time >= own_start AND posted_time < own_until)"""
STRATUM = f"""concat(toString(segment), arrayStringConcat(arrayMap((name, value) -> concat('\\x1f', name, '=', value),
    mapKeys(dimensions), mapValues(dimensions))),
    if(topic_set = 0, '', concat('\\x1f{TOPIC}=', topic, ':', topic_set, ':', toUInt8(topic_is_unprompted))),
    if(kind_of_exposure = '', '', '\\x1f{CONVERSATION}=' || kind_of_exposure))"""

_REPEAT_USERS = f"""
    SELECT sum(own) AS own_total, sum(theirs) AS baseline_total, sum(own * own) AS own_squares,
        sum(theirs * theirs) AS baseline_squares, sum(own * theirs) AS products
    FROM (
        SELECT sum(own_that_day * admitted) AS own, sum(theirs_that_day * admitted) AS theirs FROM (
            WITH {EXPOSURE}
            SELECT if(user_id = '', id, user_id) AS user, least(1, {ADMITTED_A_DAY} / count()) AS admitted,
                countIf(own_version IN {{own:Array(String)}}) AS own_that_day,
                countIf(own_version IN {{baseline:Array(String)}}) AS theirs_that_day
            FROM session_rows FINAL {EACH_EXPOSURE}
            WHERE {IN_DEPLOYMENT} AND ended_at >= {{first:Int64}} * 60 AND started_at < ({{last:Int64}} + 1) * 60
                AND NOT removed AND (user_id != '' OR is_split)
                AND own_start >= {{first:Int64}} * 60 AND kind_of_exposure != 'switched'
            GROUP BY user, intDiv(toUInt32(own_start), 86400))
        GROUP BY user HAVING own + theirs > 1)"""


@dataclass(slots=True, frozen=True)
class RepeatUsers:
    """Sums over the users who had several exposures, of how many each had in either arm."""

    own_total: float = 0
    baseline_total: float = 0
    own_squares: float = 0
    baseline_squares: float = 0
    products: float = 0


def repeat_users(store: Store, span: Minutes, own: tuple[str, ...], baseline: tuple[str, ...]) -> RepeatUsers:
    return store.rows_as(RepeatUsers, _REPEAT_USERS, **asdict(span), own=list(own), baseline=list(baseline))[0]
