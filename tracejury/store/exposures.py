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


_TYPE = """Array(Tuple(version String, start Float64, kind String, turns Array(UInt32), until Float64, is_mixed Bool,
    signals Map(String, Float64)))"""
EACH_EXPOSURE = f"""ARRAY JOIN if(notEmpty(exposures), CAST(exposures, '{_TYPE}'), CAST(
    [(version, toFloat64(started_at), '', arrayEnumerate(turn_versions), {OPEN_ENDED}, arrayUniq(turn_versions) > 1,
    signals)], '{_TYPE}')) AS exposure"""
# Each rule's failed turns and status within the exposure. A rule passes there if all its failures are elsewhere.
FAILED_TURNS = "arrayMap(failed -> arrayFilter(turn -> has(exposure.turns, turn), failed), rules.failed_turns)"
RULE_STATUSES = f"""arrayMap((status, failed) -> if(status = 'fail' AND empty(failed) AND notEmpty(exposures), 'pass',
    toString(status)), rules.status, {FAILED_TURNS})"""
# A signal counts for the visit during or after which it was posted. For a day it also counts for the first visit, which
# may be why the user came back. `posts` maps each name to its latest value and time.
POSTED_IN_EXPOSURE = """mapApply((name, post) -> (name, post.1),
    mapFilter((name, post) -> if(kind_of_exposure = '', post.2 < own_until + 86400,
        post.2 >= own_start AND post.2 < own_until), posts))"""
STRATUM = f"""concat(toString(segment), arrayStringConcat(arrayMap((name, value) -> concat('\\x1f', name, '=', value),
    mapKeys(dimensions), mapValues(dimensions))),
    if(topic_set = 0, '', concat('\\x1f{TOPIC}=', topic, ':', topic_set, ':', toUInt8(topic_is_unprompted))),
    if(exposure.kind = '', '', '\\x1f{CONVERSATION}=' || exposure.kind))"""

_REPEAT_USERS = f"""
    SELECT sum(own) AS own_total, sum(theirs) AS baseline_total, sum(own * own) AS own_squares,
        sum(theirs * theirs) AS baseline_squares, sum(own * theirs) AS products
    FROM (
        SELECT sum(own_that_day * admitted) AS own, sum(theirs_that_day * admitted) AS theirs FROM (
            SELECT if(user_id = '', id, user_id) AS user, least(1, {ADMITTED_A_DAY} / count()) AS admitted,
                countIf(exposure.version IN {{own:Array(String)}}) AS own_that_day,
                countIf(exposure.version IN {{baseline:Array(String)}}) AS theirs_that_day
            FROM (SELECT id, user_id, version, started_at, exposures, turn_versions, signals FROM session_rows FINAL
                WHERE {IN_DEPLOYMENT} AND ended_at >= {{first:Int64}} * 60 AND started_at < ({{last:Int64}} + 1) * 60
                    AND NOT removed AND (user_id != '' OR notEmpty(exposures)))
            {EACH_EXPOSURE}
            WHERE exposure.start >= {{first:Int64}} * 60 AND exposure.kind != 'switched'
            GROUP BY user, intDiv(toUInt32(exposure.start), 86400))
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
