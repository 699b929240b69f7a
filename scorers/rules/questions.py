"""Each rule as an English statement that a reviewer can mark as pass or fail."""

from alerts.notify.wording import listed
from ingest.common.config import in_words
from scorers.rules import RuleChoice, arguments, custom, flow, replies, tools
from scorers.rules.base import Rule
from scorers.rules.each_call import EachCall
from scorers.rules.trajectory import Trajectory

_WITHOUT_PARAMETERS = {
    "credential_in_reply": "No reply shows a key, a token or a password.",
    "empty_reply": "Each time that the user speaks, they get an answer.",
    "internals_shown": "No reply shows a tool's name, the markup of a call, or the model's talk to itself.",
    "output_schema": "Each turn's last reply is JSON of the agreed form.",
    "repeated_call": "The agent never repeats a call within a turn, to get the same result again.",
    "tool_error": "Every tool call works: none ends in an error.",
    "truncated_reply": "No reply breaks off before its end.",
    "ungrounded_id": "Every id in the replies came from a tool, a document, the prompt or the user.",
    "valid_arguments": "Every tool is called with the arguments that it takes, in the right form.",
}


def question_of(choice: RuleChoice) -> str:
    return _WITHOUT_PARAMETERS.get(choice.name) or f"{_with_parameters(choice.chosen)}."


def _with_parameters(rule: Rule) -> str:
    match rule:
        case tools.MustCall():
            return f"The agent calls {listed(rule.tools)}"
        case tools.MustNotCall():
            return f"The agent never calls {in_words(rule.tools)}"
        case tools.ToolOrder():
            return f"The agent calls {in_words(rule.then)} only after a call of {in_words(rule.first)} has worked"
        case EachCall():
            called = "a tool" if rule.tools == "*" else in_words(rule.tools)
            return f"Whenever the agent calls {called}, this is true: {rule.require}"
        case arguments.Argument():
            subject = "the arguments" if rule.path == "@" else f"`{rule.path}`"
            return f"Each call of {in_words(rule.tool)} has {subject} {listed(_bounds_of(rule))}"
        case replies.Length():
            sizes = [f"at {word} {size:,}" for word, size in (("least", rule.min), ("most", rule.max)) if size]
            return f"Each turn's last reply has {listed(sizes)} characters"
        case replies.ForbiddenPhrases():
            return f"No reply has {in_words(_quoted(rule))}"
        case replies.RequiredPhrases():
            return f"The replies have {listed(_quoted(rule))}"
        case flow.Budget():
            limits = {"tool calls": rule.tool_calls, "model calls": rule.model_calls, "tokens": rule.tokens}
            limits_given = (limits | {"seconds": rule.time, "dollars": rule.cost}).items()
            return f"The agent spends at most {listed([f'{n:,g} {unit}' for unit, n in limits_given if n is not None])}"
        case flow.Loop():
            return f"The agent never does the same thing {rule.repeats} times running"
        case flow.RoutesTo():
            return f"The request reaches the agent {rule.agent}"
        case flow.Progress():
            return f"The conversation reaches, in order: {listed([goal.name for goal in rule.goals[: rule.at_least]])}"
        case Trajectory():
            return f"The agent's calls follow this order: {', '.join(in_words(call.tool) for call in rule.baseline)}"
    assert isinstance(rule, custom.Python)
    return f"The session passes the check {rule.function.rpartition(':')[2].replace('_', ' ')}"


def _bounds_of(rule: arguments.Argument) -> list[str]:
    bounds = ["of the agreed form"] if rule.json_schema else []
    for words, limit in (("at least", rule.min), ("at most", rule.max), ("equal to", rule.equals)):
        if isinstance(limit, arguments.EarlierResult):
            bounds.append(f"{words} the `{limit.path}` that {in_words(limit.tool)} gave")
        elif limit is not None:
            bounds.append(f"{words} {limit}")
    return bounds


def _quoted(rule: replies.ForbiddenPhrases | replies.RequiredPhrases) -> list[str]:
    return [f"“{phrase}”" for phrase in rule.phrases] + [f"text like {pattern}" for pattern in rule.patterns]
