"""The criteria that can be evaluated on a single agent message."""

from collections.abc import Sequence

from ingest.model import Session
from scorers.config import BUILT_IN_JUDGED, Criterion
from scorers.rubric import Rubric
from tracejury.offline.agents import HarnessError
from tracejury.offline.scoring import Scorer

GIVES_AN_ANSWER = "gives an answer"  # Fails if the agent raises, or returns a malformed message.
_NEED_WHAT_FOLLOWS = ("tool_error", "budget")
_ABOUT_EACH_REPLY = {item.question for item in BUILT_IN_JUDGED if item.name != "goal_met"}


class MessageCriteria:
    def __init__(self, criteria: Sequence[Criterion], scorer: Scorer) -> None:
        self.asked = [
            item for item in criteria if _fits_one_message(item) and (item.rule or item.name in scorer.judge.versions)
        ]
        self.left_out = [item.name for item in criteria if item not in self.asked]
        self.judged = [item for item in self.asked if item.judge]
        self._rubric = Rubric(self.asked)
        self._scorer = scorer
        self.versions = self._rubric.versions | scorer.judge.versions

    def by_rules(self, session: Session) -> dict[str, str]:
        return {verdict.criterion: verdict.finding.status for verdict in self._rubric.score(session)}

    def by_judges(self, masked: Session, ends_the_turn: bool) -> dict[str, str]:
        """Return each judged criterion's status. Raises HarnessError if the judge is unavailable."""
        statuses = {}
        for criterion in self.judged:
            if not ends_the_turn and criterion.asked_of == "turn":
                statuses[criterion.name] = "not_applicable"
                continue
            # All earlier steps are marked as unscored history, so one session-level call judges just this message.
            finding = self._scorer.ask(criterion.model_copy(update={"level": "session"}), masked).finding
            if finding.code == "judge_unavailable":
                raise HarnessError(finding.rationale.rstrip("."))
            statuses[criterion.name] = finding.status
        return statuses


def _fits_one_message(criterion: Criterion) -> bool:
    if criterion.rule is None or criterion.rule.python:
        return criterion.asked_of != "session" or (not criterion.rule and criterion.question in _ABOUT_EACH_REPLY)
    rule = criterion.rule.chosen
    return not (rule.needs_several_steps or rule.undone_later or criterion.rule.name in _NEED_WHAT_FOLLOWS)
