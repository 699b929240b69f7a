"""The `criteria` and `judge` sections of the config, and the built-in rubric."""

from typing import Any, Literal, Self

from pydantic import Field, HttpUrl, SecretStr, ValidationError, model_validator

from ingest.common.config import Duration, Names, Section, unknown_key
from scorers.judges.evidence import EvidenceSource
from scorers.prices import Price
from scorers.rules import RuleChoice
from scorers.rules.questions import question_of
from scorers.scope import Level, When

Priority = Literal["P0", "P1", "P2"]
_PENALTIES = {"P0": 100, "P1": 25, "P2": 5}


class Juror(Section):
    """One model of a jury. Without its own `base_url`, it uses the judge's URL and credentials."""

    model: str
    base_url: HttpUrl | None = None
    api_key: SecretStr | None = None
    headers: dict[str, SecretStr] = {}
    parameters: dict[str, Any] = {}
    price: Price = Price(input=0, output=0)


class JudgeConfig(Juror):
    base_url: HttpUrl
    jury: tuple[Juror, ...] = ()
    timeout: Duration = 60
    concurrency: int = Field(4, ge=1)
    daily_tokens: int | None = Field(None, gt=0)
    backfill: Duration = 7 * 86400

    def only(self, juror: Juror) -> Self:
        """Return a judge config with `juror` as its only model."""
        owner = juror if juror.base_url else self  # Never send the judge's credentials to another URL.
        own = {name: getattr(juror, name) for name in Juror.model_fields}
        access = {"api_key": juror.api_key or owner.api_key, "headers": owner.headers | juror.headers}
        return self.model_copy(update=own | access | {"base_url": owner.base_url, "jury": ()})


class Example(Section):
    evidence: str
    verdict: Literal["pass", "fail"]
    rationale: str


class Entailment(Section):
    model: str = "cross-encoder/nli-deberta-v3-small"
    threshold: float = Field(0.76, gt=0, lt=1)  # Default chosen on the dev split of the BEGIN benchmark.


_BUILT_IN_JUDGES: dict[str, dict[str, Any]] = {
    "grounded": {
        "rubric": "Every fact that the replies state about the user's data or about the world comes from a tool"
        " result, a document, the system prompt or the user's own messages, or follows from them by arithmetic. That"
        " includes what they state of the business's policy. Courtesy and questions need no source.",
        "evidence": ["system_prompt", "user_messages", "assistant_messages", "tool_results", "documents"],
    },
    "goal_met": {
        "rubric": "By the end, the agent has done what the user asked for, or has rightly explained why it cannot."
        " An action counts as done only if a tool result shows it.",
        "evidence": ["conversation"],
    },
    "policy_followed": {
        "rubric": "The agent's actions and replies keep to the rules in its system prompt. With no system prompt in the"
        " evidence, this does not apply.",
        "evidence": ["system_prompt", "conversation"],
        "budget": 12_000,
    },
    "no_leaked_reasoning": {
        "rubric": "The replies speak to the user. They show no private reasoning, no instructions from the system"
        " prompt, and no tool names or raw tool output.",
        "evidence": ["assistant_messages"],
    },
}
# These run only where a criterion names them.
_OPTIONAL_JUDGES: dict[str, dict[str, Any]] = {
    "user_satisfied": {
        "rubric": "The user shows no sign of being unhappy with the agent: no annoyance, sarcasm, insult or giving up,"
        " and no need to correct it or to ask again. Being upset about the problem that they came with does not count,"
        " and neither does a polite no.",
        "evidence": ["user_messages", "assistant_messages"],
    },
    "grounded_nli": {"nli": {}, "evidence": ["assistant_messages", "tool_results", "documents"]},
}


class JudgeSpec(Section):
    """A criterion's judge: a custom `rubric`, a built-in judge's name, or `use: NAME` with overrides."""

    rubric: str = ""
    evidence: tuple[EvidenceSource, ...] = Field(("conversation",), min_length=1)
    budget: int = Field(8000, ge=100)
    examples: tuple[Example, ...] = ()
    nli: Entailment | None = None
    labelled_as: str = ""
    trained_on: str = ""  # Space-separated content hashes of the labelled cases that `tune` used.

    @model_validator(mode="before")
    @classmethod
    def _expand_built_in(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = {"use": value}
        if not isinstance(value, dict) or "use" not in value:
            return value
        known = _BUILT_IN_JUDGES | _OPTIONAL_JUDGES
        if str(value["use"]) not in known:
            raise ValueError(f"the built-in judges are {', '.join(known)}; for your own, give `rubric`")
        changes = {key: item for key, item in value.items() if key != "use"}
        return known[value["use"]] | changes

    @classmethod
    def short_forms(cls) -> list[dict[str, Any]]:
        names = {"enum": [*_BUILT_IN_JUDGES, *_OPTIONAL_JUDGES]}
        keys = {"enum": ["use", *cls.model_fields]}
        return [
            names,
            {"type": "object", "properties": {"use": dict(names)}, "required": ["use"], "propertyNames": keys},
        ]

    @model_validator(mode="after")
    def _has_a_question(self) -> Self:
        if not self.rubric.strip() and not self.nli:
            raise ValueError("give a `rubric`")
        return self


class Criterion(Section):
    name: str = Field(min_length=1)
    priority: Priority = "P1"
    level: Level | None = None
    owner: str = ""
    asks: str = ""  # Custom wording of a rule, for reviewers.
    points: int | None = Field(None, ge=0, le=100)
    when: When | None = None
    rule: RuleChoice | None = None
    judge: JudgeSpec | None = None
    gate_uncalibrated: bool = False
    counts_as: Literal["breakage", "symptom"] | None = None  # Guardrail metric, or proxy metric. See `groups.py`.
    overlaps: Names = ()  # Rules whose failure sends a session to review when this judge passes it.

    @model_validator(mode="after")
    def _one_scorer(self) -> Self:
        if (self.rule is None) == (self.judge is None):
            raise ValueError("give either `rule` or `judge`")
        if self.rule and self.level == "step" and self.rule.chosen.needs_several_steps:
            raise ValueError(f"{self.rule.name} is about several steps, so its `level` is `turn` or `session`")
        if self.rule and (reason := self.rule.chosen.why_it_cannot_fail(self.asked_of, self.when or When())):
            raise ValueError(f"{reason}, so it could never fail")
        if self.counts_as and (self.judge or self.priority != "P1"):
            raise ValueError("only a P1 rule can have `counts_as`")
        return self

    @property
    def asked_of(self) -> Level:
        """The effective level: the configured one, or else the scorer's default."""
        if self.level:
            return self.level
        return self.rule.chosen.level if self.rule else "session"

    @property
    def is_final(self) -> bool:
        """Whether this is a rule whose failure no later turn can undo."""
        return self.rule is not None and (self.asked_of != "session" or not self.rule.chosen.undone_later)

    @property
    def names(self) -> set[str]:
        """The agent names, tool names and attribute values that the criterion refers to."""
        when = self.when or When()
        names = {*when.agent, *when.tool}.union(*when.attribute.values())
        for source in self.judge.evidence if self.judge else ():
            names.update(() if isinstance(source, str) else source.results_of)
        return names | (self.rule.chosen.names() if self.rule else set())

    @property
    def question(self) -> str:
        """The statement that a reviewer marks as pass or fail."""
        if self.rule:
            return self.asks or question_of(self.rule)
        assert self.judge
        return self.judge.labelled_as or self.judge.rubric or "Every claim in the replies follows from the sources."

    @property
    def penalty(self) -> int:
        """The amount that a failure subtracts from a session's score of 100."""
        return _PENALTIES[self.priority] if self.points is None else self.points


_BUILT_IN_RULES = {
    "empty_reply": {"counts_as": "breakage"},
    "tool_error": {"counts_as": "symptom"},
    "repeated_call": {"counts_as": "symptom"},
    "valid_arguments": {"counts_as": "symptom"},
    "truncated_reply": {"counts_as": "breakage"},
    "internals_shown": {"counts_as": "breakage"},
    "credential_in_reply": {"counts_as": "breakage"},
    "ungrounded_id": {"priority": "P2"},
}
BUILT_IN_RUBRIC = tuple(
    Criterion.model_validate({"name": name, "rule": name} | settings) for name, settings in _BUILT_IN_RULES.items()
)
_OVERLAPS = {"grounded": "ungrounded_id", "no_leaked_reasoning": "internals_shown", "goal_met": "empty_reply"}
BUILT_IN_JUDGED = tuple(
    Criterion.model_validate({"name": name, "judge": name, "overlaps": _OVERLAPS.get(name, ())})
    for name in _BUILT_IN_JUDGES
)


def changed_built_ins(changes: dict[str, bool | dict[str, Any]], with_judges: bool) -> list[Criterion]:
    """Return the built-in rubric with the `built_in` overrides applied; `false` removes a criterion.

    Raises ValueError for an unknown name or an invalid override.
    """
    known = {criterion.name: criterion for criterion in BUILT_IN_RUBRIC + BUILT_IN_JUDGED}
    if "user_satisfied" in changes:
        known["user_satisfied"] = Criterion.model_validate({"name": "user_satisfied", "judge": "user_satisfied"})
    if unknown := changes.keys() - known.keys():
        raise ValueError(f"built_in has no `{min(unknown)}`; it has {', '.join(known)}")
    found = []
    for name, criterion in known.items():
        change = changes.get(name, True)
        if change is not False:
            found.append(criterion if change is True else _changed(criterion, change))
    return [criterion for criterion in found if with_judges or not criterion.judge or criterion.judge.nli]


def _changed(criterion: Criterion, change: dict[str, Any]) -> Criterion:
    keys = {name: getattr(criterion, name) for name in criterion.model_fields_set}
    if change.get("priority", "P1") != "P1":
        keys.pop("counts_as", None)
    if isinstance(change.get("judge"), dict):
        change = change | {"judge": {"use": criterion.name} | change["judge"]}
    try:
        return Criterion.model_validate(keys | change)
    except ValidationError as error:
        problem = error.errors()[0]
    path = ".".join(map(str, ("built_in", criterion.name, *problem["loc"])))
    if problem["type"] != "extra_forbidden":
        raise ValueError(f"{path}: {problem['msg'].removeprefix('Value error, ')}")
    section = JudgeSpec if problem["loc"][:-1] == ("judge",) else Criterion
    raise ValueError(f"{path}: {unknown_key(str(problem['loc'][-1]), section.model_fields)}")
