"""Selection of a judge's evidence: only the parts of a session that its criterion declares."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import jmespath

from ingest.common.config import Names, Section, is_named
from ingest.common.values import parse
from ingest.model import Step
from scorers.judges.excerpt import EvidenceEntry, fit
from scorers.rules.schemas import JsonPath
from scorers.scope import Scope

_CONVERSATION = ("user_messages", "assistant_messages", "tool_calls", "tool_results", "documents")
_ALIASES = {"replies": "assistant_messages", "retrieved_documents": "documents"}
_ENDINGS = {
    "failed": "The run failed, and the user got no answer.",
    "cancelled": "The user cancelled it, so what the agent would have done is unknown.",
    "awaiting_approval": "It waits for a person's approval, so what the agent will do is unknown.",
    "unfinished": "It has not ended, so what the agent will do is unknown.",
}


class Results(Section):
    """An evidence source: the results of the named tools, optionally narrowed by a JMESPath."""

    results_of: Names
    path: JsonPath = "@"


EvidenceSource = (
    Literal[
        "user_messages",
        "assistant_messages",
        "replies",
        "final_reply",
        "system_prompt",
        "tool_calls",
        "tool_results",
        "documents",
        "retrieved_documents",
        "conversation",
    ]
    | Results
)


def select(scope: Scope, wanted: Sequence[EvidenceSource]) -> list[EvidenceEntry]:
    """Return the `wanted` evidence in order. If `scope` is a turn or a step, earlier steps come first, as context."""
    names = {_ALIASES.get(source, source) for source in wanted if isinstance(source, str)}
    if "conversation" in names:
        names.update(_CONVERSATION)
    chosen_results = [source for source in wanted if isinstance(source, Results)]
    judged_replies = {step.id for step in _wanted_replies(scope, names)}
    has_several_agents = len({step.agent for step in scope.session.steps if step.agent}) > 1

    entries = []
    steps = [*scope.earlier, *scope.steps]
    for index, step in enumerate(steps):
        is_background = index < scope.begin or step.inherited
        is_earlier_reply = is_background and step.kind == "assistant" and not step.internal
        if step.id in judged_replies or (is_earlier_reply and "conversation" in names):
            of_step = _reply_entries(step)
        else:
            of_step = list(_other_entries(step, names, chosen_results))
        for entry in of_step:
            _annotate(entry, step, is_background, has_several_agents)
        entries += of_step
        is_last_of_turn = index + 1 == len(steps) or steps[index + 1].turn != step.turn
        if step.end_state in _ENDINGS and is_last_of_turn and "conversation" in names and scope.level != "step":
            entries.append(EvidenceEntry("call", "end of the turn", _ENDINGS[step.end_state]))
    return entries


def _wanted_replies(scope: Scope, names: set[str]) -> list[Step]:
    if "assistant_messages" in names:
        return scope.replies()
    if "final_reply" in names:
        return scope.replies()[-1:]
    return []


def _reply_entries(step: Step) -> list[EvidenceEntry]:
    if step.text == "" and step.requests:
        return []  # Tool calls only.
    return [EvidenceEntry("reply", "assistant", step.text)]


def _other_entries(step: Step, names: set[str], chosen_results: list[Results]) -> Iterator[EvidenceEntry]:
    if step.kind == "user" and "user_messages" in names and not step.internal:
        yield EvidenceEntry("user", "user", step.text)
    elif step.kind == "system" and "system_prompt" in names and not step.internal:
        yield EvidenceEntry("prompt", "system prompt", step.text)
    elif step.kind == "retrieval" and "documents" in names:
        yield EvidenceEntry("source", "retrieved documents", _content(step.text))
    elif step.kind == "tool":
        if "tool_calls" in names:
            yield EvidenceEntry("call", f"call of {step.name}", _content(step.arguments))
        if "tool_results" in names:
            yield _result_entry(step, "@")
        else:
            for chosen in chosen_results:
                if is_named(step.name, chosen.results_of):
                    yield _result_entry(step, chosen.path)


def _result_entry(step: Step, path: str) -> EvidenceEntry:
    """Return the part of a tool result that `path` selects, or the whole result if it is not JSON."""
    if step.error:
        label = f"error of {step.name}"
        result = _content(step.text or step.error)
    else:
        label = f"result of {step.name}"
        result = _content(step.text)
    if path == "@" or not isinstance(result, dict | list):
        return EvidenceEntry("source", label, result)
    selected = jmespath.search(path, result)
    return EvidenceEntry("source", f"{label}, {path}", "(absent)" if selected is None else selected)


def _annotate(entry: EvidenceEntry, step: Step, is_background: bool, has_several_agents: bool) -> None:
    """Extend the entry's label with the acting agent, "earlier" for context, and any truncation."""
    if entry.kind in ("reply", "call"):
        if has_several_agents and step.agent:
            entry.label += f" by {step.agent}"
        if is_background:
            entry.kind = "call"  # An earlier reply is context, and must not be judged as a reply.
            entry.label = f"earlier {entry.label}"
    if step.cut:
        entry.label += ", cut short by the exporter"
    if step.unread:
        entry.label += ", with a part that is not shown"


def _content(text: str | None) -> Any:
    """Parse JSON, so that it can be printed compactly and trimmed by record. Other text is returned unchanged."""
    value, cut = parse(text)
    return value if isinstance(value, dict | list) and not cut else text


def build_evidence(scope: Scope, wanted: Sequence[EvidenceSource], budget: int) -> str | None:
    """Render the `wanted` evidence within `budget` tokens, or return None if none of it was captured."""
    entries = select(scope, wanted)
    if entries and all(entry.content is None or entry.content in _ENDINGS.values() for entry in entries):
        return None
    reply_text = "\n".join(step.text or "" for step in scope.replies())
    return fit(entries, reply_text, budget)
