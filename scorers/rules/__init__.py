"""Rules: deterministic checks that a criterion can name.

`RuleChoice` below lists them all, and `base.py` has the interface. They are grouped by subject: `replies.py`,
`tools.py`, `arguments.py`, `flow.py` and `trajectory.py`. `each_call.py` evaluates CEL conditions, and `custom.py`
users' Python.
"""

from typing import Any, Self

from pydantic import model_validator

from ingest.common.config import Section
from scorers.rules import arguments, custom, flow, replies, tools
from scorers.rules.base import Rule
from scorers.rules.each_call import EachCall
from scorers.rules.trajectory import Trajectory


class RuleChoice(Section):
    """A criterion's rule, written as `rule: name` or `rule: {name: parameters}`."""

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
    budget: flow.Budget | None = None
    loop: flow.Loop | None = None
    routes_to: flow.RoutesTo | None = None
    progress: flow.Progress | None = None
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
        """The rule's config key."""
        (name,) = self.model_fields_set
        return name

    @property
    def chosen(self) -> Rule:
        rule: Rule = getattr(self, self.name)
        return rule
