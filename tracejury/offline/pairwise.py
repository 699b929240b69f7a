"""Pairwise judging: an LLM judge compares the players' answers two at a time, and Bradley–Terry ranks the players.

A player is a candidate, or the reference (the baseline, or production).
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from alerts.stats.ranking import Game, lengths_overlap, win_probabilities
from alerts.stats.rates import Rate
from ingest.common.outbound import Unavailable, with_retries
from ingest.common.values import canonical
from ingest.model import ChatMessage
from scorers.config import JudgeConfig
from scorers.judges.juror import JurorClient
from scorers.judges.pairwise import DEFAULT_RUBRIC, Outcome, prefer
from tracejury.common.errors import UserError
from tracejury.offline.agents import HarnessError

_SCORES = {"first": 1.0, "second": 0.0, "tie": 0.5, "inconsistent": 0.5}
_MIN_PREFERENCE = 0.02  # A win probability this close to 0.5 is no preference.
_MOST_ERRORS = 0.2
_MOST_INCONSISTENT = 0.9
_MIN_CLUSTERS = 6  # Fewer sessions or tasks cannot reach p < 0.05 in a sign test.


@dataclass(slots=True, frozen=True)
class Entry:
    """One player's answer, masked."""

    text: str  # What the judge reads.
    messages: list[ChatMessage]  # The history and the answer, for preference training.


class JudgedPair(BaseModel):
    first: str
    second: str
    outcome: Outcome
    lengths: tuple[int, int]
    problem: str = ""


class Standing(BaseModel):
    name: str
    preferred: Rate  # Win probability against the reference. A tie counts as half.
    at_equal_length: Rate | None  # None if its answers are nearly always longer, or nearly always shorter.
    verdict: Literal["better", "worse", "cannot tell"]


class Ranking(BaseModel):
    reference: str
    standings: list[Standing]  # Best first.
    pairs: int
    inconsistent_share: float
    unjudged: dict[str, int]  # Pairs with no verdict, counted by cause.

    def __str__(self) -> str:
        if not self.pairs:
            return "Pairwise: no two answers differed, or none could be judged."
        unjudged = f" {sum(self.unjudged.values())} more got no verdict." if self.unjudged else ""
        disagreed = f"the two orders disagreed in {self.inconsistent_share:.1%}, which count as ties"
        return f"Pairwise: of {self.pairs:,} pairs of answers that differ, {disagreed}.{unjudged}"

    @property
    def failures(self) -> list[str]:
        worse = [item for item in self.standings if item.verdict == "worse"]
        return [f"The judge prefers {self.reference} to {item.name}, also at equal length." for item in worse]

    @property
    def errors(self) -> list[str]:
        errors = [
            f"The judge prefers {self.reference} to {item.name}, and length alone could explain it. Read their answers."
            for item in self.standings
            if item.at_equal_length is None and item.preferred.high < 0.5
        ]
        if self.pairs >= _MIN_CLUSTERS and self.inconsistent_share > _MOST_INCONSISTENT:
            errors.append("The judge's choice depends only on the order of the answers. Try another model.")
        if sum(self.unjudged.values()) > _MOST_ERRORS * self.pairs:
            errors += [f"{count} pairs: {problem}" for problem, count in self.unjudged.items()]
        return errors


class PairwiseJudge:
    """Pairwise judging with the config's main judge model, without its jury. Thread-safe."""

    def __init__(self, config: JudgeConfig | None, rubric: str | None) -> None:
        if config is None:
            raise UserError("Pairwise judging needs a `judge` in the config.")
        self._juror = JurorClient(config)
        self.provenance = {"judge": config.model, "rubric": rubric or DEFAULT_RUBRIC}

    def compare(self, context: str, entries: Mapping[str, Entry]) -> list[JudgedPair]:
        """Judge every pair of entries whose texts differ. Raises HarnessError if the judge is unavailable."""
        pairs = []
        for one, other in itertools.combinations(entries, 2):
            if entries[one].text != entries[other].text:
                pairs.append(self._judged(context, entries, one, other))
        return pairs

    def _judged(self, context: str, entries: Mapping[str, Entry], one: str, other: str) -> JudgedPair:
        first = entries[one].text
        second = entries[other].text
        try:
            found = with_retries(lambda: prefer(self._juror, self.provenance["rubric"], context, first, second))
        except Unavailable as error:
            raise HarnessError(f"the judge is unavailable ({error})") from None
        lengths = len(first), len(second)
        return JudgedPair(first=one, second=other, outcome=found.outcome, lengths=lengths, problem=found.problem)

    def preferences(
        self, pairs: list[JudgedPair], entries: Mapping[str, Entry], source: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """Return a preference-training row for each pair that had the same winner in both orders."""
        rows = []
        for pair in pairs:
            if pair.outcome in ("first", "second"):
                chosen, rejected = (pair.first, pair.second) if pair.outcome == "first" else (pair.second, pair.first)
                origin = {"kind": "pairwise", "chosen_by": chosen, "rejected_by": rejected} | source | self.provenance
                rows.append(as_preference(entries[chosen].messages, entries[rejected].messages, origin))
        return list(filter(None, rows))


def as_preference(chosen: list[ChatMessage], rejected: list[ChatMessage], source: dict[str, Any]) -> dict[str, Any]:
    """Split two conversations into a shared `prompt`, `chosen` and `rejected`.

    Returns an empty dict unless they first diverge at an assistant message.
    """
    # System prompts may differ between versions, which does not count as divergence.
    better, worse = ([at for at, item in enumerate(side) if item["role"] != "system"] for side in (chosen, rejected))
    for shared, (one, other) in enumerate(zip(better, worse, strict=False)):
        if _comparison_key(chosen[one]) == _comparison_key(rejected[other]):
            continue
        if shared and chosen[one]["role"] == rejected[other]["role"] == "assistant":
            answers = {"chosen": _to_the_last_answer(chosen[one:]), "rejected": _to_the_last_answer(rejected[other:])}
            return {"prompt": chosen[:one], **answers, "source": source}
        break
    return {}


def _to_the_last_answer(messages: list[ChatMessage]) -> list[ChatMessage]:
    last = max(index for index, message in enumerate(messages) if message["role"] == "assistant")
    return messages[: last + 1]


def _comparison_key(message: ChatMessage) -> object:
    """Return a message's comparison key, without call ids, which differ between runs."""
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    calls = [(function["name"], canonical(function["arguments"] or "")) for function in functions]
    return message["role"], canonical(message.get("content") or ""), calls


def rank(players: Sequence[str], pairs: Sequence[tuple[str, float, JudgedPair]]) -> Ranking:
    """Rank the players against the first. `pairs` are (session or task id, sampling weight, judged pair)."""
    games = []
    for cluster, weight, pair in pairs:
        if pair.outcome != "error":
            first, second = map(players.index, (pair.first, pair.second))
            games.append(Game(first, second, _SCORES[pair.outcome], *pair.lengths, cluster, weight))
    outcomes = Counter(pair.outcome for _, _, pair in pairs)
    return Ranking(
        reference=players[0],
        standings=_standings(players, games) if games else [],
        pairs=len(games),
        inconsistent_share=outcomes["inconsistent"] / max(1, len(games)),
        unjudged=Counter(pair.problem for _, _, pair in pairs if pair.problem),
    )


def _standings(players: Sequence[str], games: list[Game]) -> list[Standing]:
    plain, controlled = (win_probabilities(games, len(players), control) for control in (False, True))
    standings = []
    for number, name in enumerate(players[1:], 1):
        preferred = plain[number - 1]
        level = controlled[number - 1] if lengths_overlap(games, number) else None
        decisive = {game.cluster for game in games if number in game[:2] and game.score != 0.5}
        verdict = _verdict(preferred, level, len(decisive))
        standings.append(Standing(name=name, preferred=preferred, at_equal_length=level, verdict=verdict))
    return sorted(standings, key=lambda standing: -(standing.at_equal_length or standing.preferred).rate)


def _verdict(plain: Rate, level: Rate | None, clusters: int) -> Literal["better", "worse", "cannot tell"]:
    """Return a verdict only if the intervals with and without length control both exclude 0.5."""
    if level is None or clusters < _MIN_CLUSTERS or abs(level.rate - 0.5) < _MIN_PREFERENCE:
        return "cannot tell"
    if min(plain.low, level.low) > 0.5:
        return "better"
    return "worse" if max(plain.high, level.high) < 0.5 else "cannot tell"
