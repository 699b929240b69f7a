"""Session search by version, failure, id or words, and the lookup of ids that a person typed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

import orjson
import re2

from samplers.keys import Hasher
from scorers.causes import Cause
from tracejury.store.connection import Store, Unlogged
from tracejury.store.filters import IN_DEPLOYMENT, IN_PERIOD, IN_SUBSET, DeploymentKey, Period
from tracejury.store.problems import BAD_VALUE, FAILURES, Scorers
from tracejury.store.topics import read_topics

MOST_SEARCHED = 20_000
_SHORT_ID = re.compile("[0-9a-f]{8,31}")
_END_OF_TIME = 2**32 - 1

_HAS_ID = "hasAny(arrayConcat([id, user_id], other_user_ids, trace_ids), {ids:Array(String)})"
_ANY_FAILURE = " UNION ALL ".join(FAILURES.values())
_HAS_FAILED = f"""cityHash64(id) IN (SELECT cityHash64(id) FROM ({_ANY_FAILURE})
    WHERE {{failed:String}} IN ('any', criterion))"""
_HAS_CAUSE = f"""cityHash64(id) IN (SELECT cityHash64(id) FROM ({_ANY_FAILURE}) WHERE start >= {{since:UInt32}}
    AND criterion = {{criterion:String}} AND code = {{code:String}} AND subject = {{subject:String}})"""
# The stored JSON is searched first, which is quick, and then only the fields that are the session's own.
_HAS_WORDS = f"""id IN (SELECT session_id FROM transcript_rows FINAL
    WHERE {IN_PERIOD} AND match(steps, {{words:String}})
        AND arrayExists(step -> arrayExists(text -> match(text, {{words:String}}),
                [step.text, step.arguments, step.error, if(step.kind = 'tool', step.name, '')]),
            JSONExtract(steps, 'Array(Tuple(kind String, text String, arguments String, error String, name String))'))
        AND started_at >= (SELECT min(started_at) FROM (
            SELECT started_at FROM transcript_rows WHERE {IN_PERIOD}
            ORDER BY started_at DESC LIMIT {MOST_SEARCHED})))"""
_SUMMARIES = f"""
    SELECT service, environment, id, version, segment, topic, started_at, turns, tool_calls,
        input_tokens + output_tokens AS tokens, latency, has_text, end_states, failed
    FROM (SELECT * FROM sessions WHERE {IN_PERIOD} AND id IN {{listed:Array(String)}}) AS own
    LEFT JOIN (SELECT id, arrayDistinct(arraySort(item -> item.1, groupArray((NOT is_earliest OR code = '{BAD_VALUE}',
            toString(criterion)))).2) AS failed
        FROM ({_ANY_FAILURE}) WHERE id IN {{listed:Array(String)}} GROUP BY id) AS found USING (id)"""

_STORED_ID = re.compile("[0-9a-f]{32}")
_SHOWN = 8  # Digits that find a stored id quickly, and reveal little of a raw id that looks like one.
_BEGINNING_WITH = {
    "session": """SELECT id FROM place_rows WHERE startsWith(id, {beginning:String})
        UNION ALL SELECT left(key, 32) FROM erased_rows WHERE startsWith(key, {beginning:String})""",
    "user": """SELECT DISTINCT arrayJoin(arrayPushBack(other_user_ids, user_id)) AS user FROM session_rows
        WHERE startsWith(user, {beginning:String})
        UNION ALL SELECT key FROM erased_rows WHERE startsWith(key, {beginning:String})""",
}


@dataclass(slots=True, frozen=True)
class SessionFilter:
    version: str = ""
    failed: str = ""  # A criterion's name, a signal's, or `any`.
    cause: Cause | None = None
    with_text: bool = False
    document: str = ""
    words: str = ""
    as_of: float = 0  # If set, only the sessions that had closed by then.
    ids: tuple[str, ...] = ()  # Stored ids of sessions, users or traces.


@dataclass(slots=True, frozen=True)
class SessionSummary:
    service: str
    environment: str
    id: str
    version: str
    segment: str
    topic: str | None
    started_at: float
    turns: int
    tool_calls: int
    tokens: int
    latency: float
    has_text: bool
    end_states: list[str]
    failed: list[str]


@dataclass(slots=True, frozen=True)
class SessionPage:
    items: list[SessionSummary]
    total: int
    as_of: float  # For the next page's query, so that new sessions do not shift it.


class _Match(NamedTuple):
    start: int  # Unix milliseconds.
    id: str
    deployment: DeploymentKey


def ids_beginning_with(store: Store, text: str) -> list[str]:
    """Return the stored session ids that begin with the text, if it has 8 to 31 hex digits."""
    if not _SHORT_ID.fullmatch(text):
        return []
    return store.column("SELECT id FROM place_rows WHERE startsWith(id, {text:String}) LIMIT 50", text=Unlogged(text))


def periods_containing(store: Store, ids: Collection[str]) -> list[Period]:
    """Return an all-time period for each deployment that has a session, user or trace with one of the stored ids."""
    sql = f"SELECT DISTINCT service, environment FROM session_rows WHERE NOT removed AND {_HAS_ID}"
    return [Period(**row, since=0, until=_END_OF_TIME) for row in store.rows(sql, ids=list(ids))]


def list_sessions(
    store: Store, periods: list[Period], wanted: SessionFilter, scorers_of: Callable[[str], Scorers], page: range
) -> SessionPage:
    """Return a page of the matching sessions, newest first."""
    source = f"session_rows FINAL WHERE {' AND '.join(_conditions(wanted))}"
    # Ranking a million start times takes a fortieth as long as ranking them with their ids.
    counted = f"""SELECT count() AS total, max(created_at) AS closed_at,
        -groupArraySorted({page.stop})(-toUnixTimestamp64Milli(started_at))[-1] AS oldest FROM {source}"""
    newest = f"""SELECT toUnixTimestamp64Milli(started_at) AS start, id FROM {source}
        AND started_at >= fromUnixTimestamp64Milli({{oldest:Int64}})
        ORDER BY started_at DESC, id DESC LIMIT {page.stop}"""
    total = 0
    as_of = 0.0
    matches = []
    for period in periods:
        given = asdict(period) | _parameters(wanted) | scorers_of(period.service).parameters(wanted.failed)
        (found,) = store.rows(counted, **given)
        total += found["total"]
        as_of = max(as_of, found["closed_at"])
        given |= {"since": max(period.since, found["oldest"] // 1000), "oldest": found["oldest"]}
        rows = store.rows(newest, **given) if found["total"] else []
        matches += [_Match(**row, deployment=period.deployment) for row in rows]
    return SessionPage(
        _summaries(store, sorted(matches, reverse=True)[page.start : page.stop], scorers_of), total, as_of
    )


def _conditions(wanted: SessionFilter) -> list[str]:
    asked = {
        "version = {version:String}": wanted.version,
        "has_text": wanted.with_text,
        "has(documents, {document:String})": wanted.document,
        "created_at <= toDateTime64({as_of:Float64}, 3)": wanted.as_of,
        _HAS_FAILED: wanted.failed,
        _HAS_CAUSE: wanted.cause,
    }
    # A problem's failure may be in a late turn of an older session.
    when = f"{IN_DEPLOYMENT} AND ended_at >= {{since:UInt32}}" if wanted.cause else IN_PERIOD
    conditions = [when, IN_SUBSET, "NOT removed", *(condition for condition, value in asked.items() if value)]
    if sought := [condition for condition, value in ((_HAS_ID, wanted.ids), (_HAS_WORDS, wanted.words)) if value]:
        conditions.append(f"({' OR '.join(sought)})")
    return conditions


def _parameters(wanted: SessionFilter) -> dict[str, Any]:
    return {
        "version": wanted.version,
        "failed": wanted.failed,
        "as_of": wanted.as_of and wanted.as_of + 0.0005,
        "document": Unlogged(wanted.document),
        **(wanted.cause._asdict() if wanted.cause else {}),
        "ids": list(wanted.ids),
        "words": Unlogged(_pattern_of(wanted.words)),
    }


def _pattern_of(words: str) -> str:
    """Return an RE2 pattern for the words in any case and spacing, at any depth of JSON escaping."""
    spelt = ["".join(map(_pattern_of_character, word)) for word in unicodedata.normalize("NFC", words).split()]
    return "(?i)" + r"(?:\s|\\+[nrt])+".join(spelt)


def _pattern_of_character(character: str) -> str:
    if character.isascii():
        needs_escaping = orjson.dumps(character).decode() != f'"{character}"' or character == "/"
        return (r"\\*" if needs_escaping else "") + str(re2.escape(character))
    forms = [re2.escape(character)]
    for cased in sorted({character, character.lower(), character.upper()}):
        units = cased.encode("utf-16-be", "replace").hex(" ", 2).split()
        forms.append("".join(rf"\\+u{unit}" for unit in units))
    return f"(?:{'|'.join(forms)})"


def _summaries(store: Store, matches: list[_Match], scorers_of: Callable[[str], Scorers]) -> list[SessionSummary]:
    by_deployment = defaultdict(list)
    for match in matches:
        by_deployment[match.deployment].append(match)
    found = []
    for deployment, own in by_deployment.items():
        covered = Period(*deployment, since=own[-1].start // 1000, until=own[0].start // 1000 + 1)
        listed = [match.id for match in own]
        topics = read_topics(store, deployment.service)
        for row in store.rows(
            _SUMMARIES, **asdict(covered), **scorers_of(deployment.service).parameters(), listed=listed
        ):
            row["topic"] = topics.shown(row["topic"]) or None
            found.append(SessionSummary(**row))
    return sorted(found, key=lambda summary: (summary.started_at, summary.id), reverse=True)


def stored_id(store: Store, hasher: Hasher, kind: Literal["session", "user"], given: str) -> str:
    """Return the id if it is already a stored one, or else its hash. It enters no query, since a server logs those."""
    if _STORED_ID.fullmatch(given) and given in store.column(_BEGINNING_WITH[kind], beginning=given[:_SHOWN]):
        return given
    return hasher.session_id(given) if kind == "session" else hasher.user_id(given)
