"""SQL conditions that many queries share, and the types that supply their parameters."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import orjson

from alerts.config import SignalConfig
from tracejury.store.connection import LONGEST_PARAMETER

IN_DEPLOYMENT = "service = {service:String} AND environment = {environment:String}"
IN_PERIOD = f"{IN_DEPLOYMENT} AND started_at >= {{since:UInt32}} AND started_at <= {{until:UInt32}}"
IN_MINUTES = f"{IN_DEPLOYMENT} AND started_at >= {{first:Int64}} * 60 AND started_at < ({{last:Int64}} + 1) * 60"
# These two are for tables of sessions.
IN_TOPICS = "(empty({topics:Array(String)}) OR (has({topics:Array(String)}, topic) AND topic_set != 0))"
IN_SUBSET = f"{IN_TOPICS} AND {{segment:String}} IN ('', segment)"
# Ids are sent as JSON, since the driver and the engine take three times as long over an array.
IDS = "JSONExtract({ids:String}, 'Array(String)')"
BY_CURRENT_SCORER = "has({current_scorers:Array(String)}, criterion || scorer_version)"


class DeploymentKey(NamedTuple):
    """A deployment: one service in one environment. Comparisons never cross deployments."""

    service: str
    environment: str


@dataclass(slots=True, frozen=True)
class Period:
    """The parameters of `IN_PERIOD`: a deployment, and an inclusive range of session starts in Unix seconds.

    The last two are those of `IN_SUBSET`, and match every session when empty.
    """

    service: str
    environment: str
    since: int
    until: int
    topics: list[str] = field(default_factory=list)  # Stored ids.
    segment: str = ""

    @property
    def deployment(self) -> DeploymentKey:
        return DeploymentKey(self.service, self.environment)

    @property
    def previous(self) -> "Period":
        """The period of the same length that ends just before this one."""
        return replace(self, since=max(0, 2 * self.since - self.until - 1), until=max(0, self.since - 1))


@dataclass(slots=True, frozen=True)
class Minutes:
    """The parameters of `IN_MINUTES`: a deployment, and an inclusive range of session starts in Unix minutes."""

    service: str
    environment: str
    first: int
    last: int


def current_scorers(versions: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the parameter of `BY_CURRENT_SCORER`, given each criterion's scorer version."""
    return {"current_scorers": [criterion + version for criterion, version in versions.items()]}


def is_bad(name: str, value: str) -> str:
    """Return SQL that tests whether a signal's value is in its bad range. `bad_ranges` supplies the parameters."""
    place = f"indexOf({{signals:Array(String)}}, {name})"
    return f"({value} >= {{bad_from:Array(Float64)}}[{place}] AND {value} < {{bad_below:Array(Float64)}}[{place}])"


def bad_ranges(signals: Mapping[str, SignalConfig]) -> dict[str, list[Any]]:
    counted = signals_with_thresholds(signals)
    return {
        "signals": list(counted),
        "bad_from": [signal.bad_values[0] for signal in counted.values()],
        "bad_below": [signal.bad_values[1] for signal in counted.values()],
    }


def signals_with_thresholds(signals: Mapping[str, SignalConfig]) -> dict[str, SignalConfig]:
    """Return the signals whose values are good or bad. Latency and tokens are so only if the config sets a limit."""
    return {name: signal for name, signal in signals.items() if signal.threshold is not None}


def batches(ids: Collection[str], size: int = 2000) -> Iterator[list[str]]:
    """Split ids into lists of at most `size`, each short enough for a query parameter."""
    batch: list[str] = []
    length = 0
    for item in ids:
        needed = 4 + (len(item) if item.isalnum() and item.isascii() else 4 * len(item.encode()))  # With escapes.
        if batch and (len(batch) == size or length + needed > LONGEST_PARAMETER):
            yield batch
            batch, length = [], 0
        batch.append(item)
        length += needed
    if batch:
        yield batch


def json_batches(ids: Collection[str]) -> Iterator[str]:
    """Split ids into JSON parameters for `IDS`."""
    return (orjson.dumps(batch).decode() for batch in batches(ids))
