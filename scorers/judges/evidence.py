"""The Transcript Builder: cuts from a session the evidence that one criterion declares, and nothing else."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import jmespath

from ingest.common.config import Names, Section
from ingest.common.values import parse
from ingest.model import Step
from scorers.judges.excerpt import EvidenceEntry, fit
from scorers.rules.schemas import JsonPath
from scorers.scope import Scope

_CONVERSATION = ("user_messages", "assistant_messages", "tool_calls", "tool_results", "documents")
_ALIASES = {"replies": "assistant_messages", "retrieved_documents": "documents"}


class Results(Section):
    """Some tools' results, or a part of them."""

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
    """In the order in which it happened. Before a turn or step under judgement comes what the agent knew by then."""
    names = {_ALIASES.get(item, item) for item in wanted if isinstance(item, str)}
    names |= set(_CONVERSATION) if "conversation" in names else set()
    parts = [item for item in wanted if isinstance(item, Results)]
    replies = scope.replies()
    shown = {
        step.id
        for step in (replies if "assistant_messages" in names else replies[-1:] if "final_reply" in names else ())
    }
    several = len({step.agent for step in scope.session.steps if step.agent}) > 1
    records: list[EvidenceEntry] = []
    for number, step in enumerate([*scope.earlier, *scope.steps]):
        context = number < scope.begin or step.inherited
        if step.id in shown or (context and "conversation" in names and step.kind == "assistant" and not step.internal):
            found = [EvidenceEntry("reply", "assistant", step.text)] if step.text != "" or not step.requests else []
        else:
            found = list(_records(step, names, parts))
        for record in found:
            record.label += f" by {step.agent}" if several and step.agent and record.kind in ("reply", "call") else ""
            if context and record.kind in ("reply", "call"):  # not what is being judged
                record.kind, record.label = "call", f"earlier {record.label}"
            record.label += ", cut short by the exporter" if step.cut else ""
        records += found
    return records


def _records(step: Step, names: set[str], parts: list[Results]) -> Iterator[EvidenceEntry]:
    if step.kind == "user" and "user_messages" in names and not step.internal:
        yield EvidenceEntry("user", "user", step.text)
    elif step.kind == "system" and "system_prompt" in names and not step.internal:
        yield EvidenceEntry("prompt", "system prompt", step.text)
    elif step.kind == "retrieval" and "documents" in names:
        yield EvidenceEntry("source", "retrieved documents", _content(step.text))
    elif step.kind == "tool":
        if "tool_calls" in names:
            yield EvidenceEntry("call", f"call of {step.name}", _content(step.arguments))
        label = f"{'error' if step.error else 'result'} of {step.name}"
        result = _content(step.error if step.error and not step.text else step.text)
        if "tool_results" in names:
            yield EvidenceEntry("source", label, result)
        for part in parts if "tool_results" not in names else ():
            if step.name in part.results_of:
                is_whole = part.path == "@" or not isinstance(result, dict | list)
                value = result if is_whole else jmespath.search(part.path, result)
                yield EvidenceEntry(
                    "source",
                    label if is_whole else f"{label}, {part.path}",
                    value if is_whole or value is not None else "(absent)",
                )


def _content(text: str | None) -> Any:
    """JSON as a structure, so that it can be printed tightly and cut between its records."""
    value, cut = parse(text)
    return value if isinstance(value, dict | list) and not cut else text


def build_evidence(scope: Scope, wanted: Sequence[EvidenceSource], budget: int) -> str | None:
    """None if none of it was captured."""
    records = select(scope, wanted)
    if records and all(record.content is None for record in records):
        return None
    return fit(records, "\n".join(step.text or "" for step in scope.replies()), budget)
