"""Scorer and label versions: hashes that are stored with every verdict and label.

Verdicts of different versions are never mixed, so a version must change exactly when behaviour does. Every input to the
hash is therefore explicit here, and none comes from a class name or a default in the code.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel

from scorers.config import Criterion, JudgeSpec, Juror
from scorers.judges.evidence import Results
from scorers.rules import RuleChoice, arguments, flow, replies
from scorers.rules.custom import Python
from scorers.rules.each_call import EachCall
from scorers.rules.trajectory import Expected, Trajectory
from scorers.scope import When


class _Identity(NamedTuple):
    stored_name: str  # Never change it.
    revision: int  # Increment when the same parameters can give a different verdict.


_RULES = {
    "argument": _Identity("Argument", 3),
    "budget": _Identity("Budget", 1),
    "credential_in_reply": _Identity("CredentialInReply", 1),
    "each_call": _Identity("EachCall", 2),
    "empty_reply": _Identity("EmptyReply", 3),
    "forbidden_phrases": _Identity("ForbiddenPhrases", 2),
    "internals_shown": _Identity("InternalsShown", 1),
    "length": _Identity("Length", 2),
    "loop": _Identity("Loop", 2),
    "must_call": _Identity("MustCall", 2),
    "must_not_call": _Identity("MustNotCall", 1),
    "output_schema": _Identity("OutputSchema", 2),
    "progress": _Identity("Progress", 3),
    "python": _Identity("Python", 2),
    "repeated_call": _Identity("RepeatedCall", 2),
    "required_phrases": _Identity("RequiredPhrases", 3),
    "routes_to": _Identity("RoutesTo", 2),
    "tool_error": _Identity("ToolError", 3),
    "tool_order": _Identity("ToolOrder", 2),
    "trajectory": _Identity("Trajectory", 3),
    "truncated_reply": _Identity("TruncatedReply", 3),
    "ungrounded_id": _Identity("UngroundedId", 2),
    "valid_arguments": _Identity("ValidArguments", 1),
}
_JUDGE_REVISION = 1  # Increment when evidence selection, prompting or reply parsing changes.
_ENTAILMENT_REVISION = 1
_TIME_BUDGET_REVISION = 2  # Applies only to budgets with `time`.
_STEPS_REVISION = 2  # Increment when the splitting of a session into step scopes changes.

# A parameter is omitted from the hash when it is None or has the value listed here. Never edit these values: if a
# default changes, it then differs from this table, and the version changes with it. Add a new parameter with the value
# that preserves the old behaviour.
_LEFT_OUT: dict[type[BaseModel], dict[str, object]] = {
    arguments.Argument: {"path": "@"},
    arguments.EarlierResult: {"path": "@", "same": ()},
    EachCall: {"tools": "*"},
    flow.Budget: {"prices": {}},
    flow.Loop: {"repeats": 3},
    replies.ForbiddenPhrases: {"phrases": (), "patterns": ()},
    replies.RequiredPhrases: {"phrases": (), "patterns": ()},
    replies.Length: {"min": 0},
    Expected: {"arguments": {}},
    Trajectory: {"ignore": (), "allow": ()},
    Python: {"arguments": {}, "timeout": 10},
    When: {"service": (), "agent": (), "tool": (), "attribute": {}},
    JudgeSpec: {"rubric": "", "evidence": ("conversation",), "budget": 8000, "examples": ()},
    Results: {"path": "@"},
}


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS, default=str)).hexdigest()[:12]


def earlier_rule_versions(criterion: Criterion) -> list[str]:
    """Return the scorer versions that this rule and its parameters had in earlier tracejury versions."""
    if criterion.rule is None:
        return []
    revisions = range(1, _revision(criterion.rule) + 1)
    splittings = dict.fromkeys([(), _splitting(criterion)])
    earlier = [_rule_version(criterion, revision, splitting) for revision in revisions for splitting in splittings]
    return [version for version in earlier if version != rule_version(criterion)]


def rule_version(criterion: Criterion) -> str:
    assert criterion.rule
    return _rule_version(criterion, _revision(criterion.rule), _splitting(criterion))


def _revision(choice: RuleChoice) -> int:
    if choice.budget and choice.budget.time is not None:
        return _TIME_BUDGET_REVISION
    return _RULES[choice.name].revision


def _rule_version(criterion: Criterion, revision: int, splitting: tuple[int, ...]) -> str:
    assert criterion.rule
    rule = criterion.rule.chosen
    behaviour = (_RULES[criterion.rule.name].stored_name, revision, _parameters(rule), *splitting)
    if isinstance(rule, Python):
        return _version(criterion, (behaviour, rule.source_hash))
    return _version(criterion, behaviour)


def judge_version(criterion: Criterion, instructions: str, jurors: Sequence[Juror]) -> str:
    assert criterion.judge
    spec = criterion.judge.model_copy(update={"labelled_as": None, "trained_on": None})  # Neither affects verdicts.
    if spec.nli:
        model = f"model={spec.nli.model!r} threshold={spec.nli.threshold!r}"
        return _version(criterion, _ENTAILMENT_REVISION, _parameters(spec, left_out={}), model, *_splitting(criterion))
    models = [(juror.model, juror.parameters) for juror in jurors]
    return _version(criterion, _JUDGE_REVISION, _parameters(spec), (instructions, models), *_splitting(criterion))


def label_version(criterion: Criterion) -> str:
    """Return the version of the reviewer's question, so that labels survive a change of judge model.

    The strings below are hash input and must never change. The console's wording is independent of them.
    """
    if criterion.rule is None:
        assert criterion.judge
        asked = criterion.judge.labelled_as or criterion.judge.rubric
        return _version(criterion, asked or "Every claim in the replies follows from the sources.")
    parameters = ", ".join(f"{name}: {value}" for name, value in _parameters(criterion.rule.chosen).items())
    named = f"{criterion.rule.name} ({parameters})" if parameters else criterion.rule.name
    return _version(criterion, f"The session keeps the rule {named}.")


def _splitting(criterion: Criterion) -> tuple[int, ...]:
    return (_STEPS_REVISION,) if criterion.asked_of == "step" else ()


def _version(criterion: Criterion, *behaviour: object) -> str:
    return fingerprint(criterion.asked_of, _parameters(criterion.when), *behaviour)


def _parameters(value: Any, left_out: Mapping[type[BaseModel], Mapping[str, object]] = _LEFT_OUT) -> Any:
    """Return config as plain values, without the parameters that `left_out` excludes from the hash."""
    if isinstance(value, BaseModel):
        neutral = left_out.get(type(value), {})
        given = {name: item for name, item in value if item is not None and item != neutral.get(name)}
        return _parameters(given, left_out)
    if isinstance(value, dict):
        return {name: _parameters(item, left_out) for name, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_parameters(item, left_out) for item in value)
    return value
