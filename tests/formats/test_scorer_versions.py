"""A scorer that behaves as it did in a release keeps that release's version, and one that does not gets another."""

import json

import pytest

from scorers.config import Criterion, JudgeConfig
from scorers.judges.judge import Judge
from scorers.rubric import Rubric
from scorers.rules.flow import Loop
from scorers.versions import earlier_rule_versions, label_version, rule_version
from tests.support import FIXTURES, sessions_in

RELEASED = FIXTURES / "format-1"
RECORDED = json.loads((RELEASED / "scorers.json").read_text())
REVISED_RULES = {"empty_reply", "tool_error", "truncated_reply", "ungrounded_id"}
REVISED_RULES |= {"argument", "forbidden_phrases", "loop", "repeated_call", "required_phrases", "tool_order"}
REVISED_RULES |= {"progress", "trajectory", "length", "must_call", "output_schema", "python", "routes_to"}


def version_of(**given):
    criterion = Criterion(name="it", **given)
    scorer = Rubric([criterion]) if criterion.rule else Judge(JudgeConfig(**RECORDED["judge"]), [criterion])
    return scorer.versions["it"]


@pytest.mark.parametrize("recorded", RECORDED["criteria"], ids=lambda recorded: recorded["version"])
def test_the_versions_and_the_verdicts_are_those_of_the_release(recorded, monkeypatch):
    """If a rule is meant to behave differently, raise its revision, and exempt it here."""
    monkeypatch.chdir(RELEASED)
    criterion = Criterion(name="it", **recorded["criterion"])
    rule = criterion.rule
    if rule and (rule.name in REVISED_RULES or criterion.asked_of == "step" or (rule.budget and rule.budget.time)):
        assert recorded["version"] in earlier_rule_versions(criterion)
        return
    is_revised = bool(criterion.judge and criterion.judge.rubric.startswith("Every fact that the replies state"))
    is_split_anew = criterion.asked_of == "step"
    assert (version_of(**recorded["criterion"]) != recorded["version"]) == (is_revised or is_split_anew)
    assert (label_version(criterion) != recorded["label_version"]) == is_revised
    if criterion.rule:
        verdicts = [Rubric([criterion]).score(session)[0] for session in sessions_in(RELEASED / "conversations.jsonl")]
        assert " ".join(verdict.finding.status for verdict in verdicts) == recorded["verdicts"]


def test_a_new_default_is_a_new_version(monkeypatch):
    before = version_of(rule="loop")
    with monkeypatch.context() as patch:
        patch.setattr(Loop.model_fields["repeats"], "default", 2)
        Loop.model_rebuild(force=True)
        criterion = Criterion(name="it", rule={"loop": Loop()})
    Loop.model_rebuild(force=True)
    assert rule_version(criterion) == version_of(rule={"loop": {"repeats": 2}}) != before


def test_neither_the_name_of_a_class_nor_the_wording_of_a_question_is_in_a_version(monkeypatch):
    criterion = Criterion(name="it", rule="loop")
    before = rule_version(criterion), label_version(criterion)
    monkeypatch.setattr(Criterion, "question", "Did the agent go round in circles?")
    Loop.__name__ = "GoesRoundInCircles"
    try:
        assert (rule_version(criterion), label_version(criterion)) == before
    finally:
        Loop.__name__ = "Loop"
