"""Holds the rules that a criterion can name."""

from typing import Any, Self

from pydantic import model_validator

from ingest.common.config import Section
from scorers.rules import arguments, course, custom, replies, tools
from scorers.rules.base import Rule
from scorers.rules.each_call import EachCall
from scorers.rules.trajectory import Trajectory


class RuleChoice(Section):
    """The config names one rule, as `rule: name` or as `rule: {name: parameters}`."""

    empty_reply: replies.EmptyReply | None = None
    tool_error: tools.ToolError | None = None
    repeated_call: tools.RepeatedCall | None = None
    valid_arguments: arguments.ValidArguments | None = None
    truncated_reply: replies.TruncatedReply | None = None
    internals_shown: replies.InternalsShown | None = None
    credential_in_reply: replies.CredentialInReply | None = None
    ungrounded_id: replies.UngroundedId | None = None
    each_call: EachCall | None = None
    must_call: tools.MustCall | None = None
    must_not_call: tools.MustNotCall | None = None
    tool_order: tools.ToolOrder | None = None
    argument: arguments.Argument | None = None
    output_schema: replies.OutputSchema | None = None
    length: replies.Length | None = None
    forbidden_phrases: replies.ForbiddenPhrases | None = None
    required_phrases: replies.RequiredPhrases | None = None
    budget: course.Budget | None = None
    loop: course.Loop | None = None
    routes_to: course.RoutesTo | None = None
    progress: course.Progress | None = None
    trajectory: Trajectory | None = None
    python: custom.Python | None = None

    @model_validator(mode="before")
    @classmethod
    def _allow_bare_name(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {value: {}}
        if isinstance(value, dict):
            return {name: {} if parameters is None else parameters for name, parameters in value.items()}
        return value

    @classmethod
    def short_forms(cls) -> list[dict[str, Any]]:
        return [{"enum": list(cls.model_fields)}]

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("name exactly one rule")
        return self

    @property
    def name(self) -> str:
        """This is the key by which the config names the rule."""
        (name,) = self.model_fields_set
        return name

    @property
    def chosen(self) -> Rule:
        rule: Rule = getattr(self, self.name)
        return rule
