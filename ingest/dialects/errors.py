"""Classification of span errors: the error type, cancellations, and pauses for human approval."""

import re

from ingest.otlp.spans import Span

UNTYPED = "error"
CANCELLED = "Cancelled"
PAUSED = "ApprovalRequired"

_TYPE_NAME = re.compile(r"[\w ]{1,60}", re.ASCII)
# Where no attribute has the type, the status message may begin with it.
_TYPE_IN_MESSAGE = re.compile(
    r"(?:\w+\.)*([A-Z]\w*(?:Error|Exception|Interrupt|Exceeded|Exit|Timeout))\b"
    r"|[(\[](Interrupt)\("
    r"|(?i:(?:context )?(cancell?ed))$"
)
# OpenAI's Agents SDK writes a fixed phrase followed by data.
_PHRASE_IN_MESSAGE = re.compile(r"(?:\{'message': ')?([A-Z](?:[a-z ]|JSON){3,40})(?:: \{|', 'data')")
_CANCELLATIONS = re.compile(
    r"(?:Task|Operation|Run)?Cancell?(?:ed|ation)(?:Error|Exception)?|(?:APIUser)?AbortError|ResponseAborted"
    r"|GeneratorExit|KeyboardInterrupt|ClientDisconnect(?:ed)?|499",
    re.IGNORECASE,
)
_PAUSES = re.compile(r"(?:Graph|Node)?Interrupt(?:Exception)?|ApprovalRequired|CallDeferred")
# Other frameworks return their request for approval: OpenAI, the AI SDK, Agent Framework, Pydantic AI, LangGraph.
_APPROVAL_REQUEST = re.compile(r'(?:mcp|tool|function)[_-]approval[_-]request|"approvals": ?\[\{|"__interrupt__"')
_OUTPUT_KEY = re.compile("output|result|response|completion", re.IGNORECASE)


def error_type(span: Span, error: str) -> str:
    """Return the unqualified type of a span's error, `UNTYPED` if it has no type, or "" if there is no error.

    `error` is the message that the span's dialect read. Cancellations give `CANCELLED`. A pause for approval gives
    `PAUSED`, even if the span's status is OK.
    """
    exceptions = [event.attributes for event in reversed(span.events) if event.name == "exception"]
    declared = [span.attributes.get("error.type"), *(item.get("exception.type") for item in exceptions)]
    names = [str(name).rpartition(".")[2] for name in declared if name and name != "_OTHER"]
    for message in (error, *(str(item.get("exception.message")) for item in exceptions)):
        if found := _TYPE_IN_MESSAGE.match(message) or ("agents" in span.scope and _PHRASE_IN_MESSAGE.match(message)):
            names.append(next(filter(None, found.groups())))
    if any(map(_PAUSES.fullmatch, names)):
        return PAUSED
    if not error:
        return ""
    name = next(filter(_TYPE_NAME.fullmatch, names), UNTYPED)
    return CANCELLED if _CANCELLATIONS.fullmatch(name) else name


def asks_for_approval(span: Span) -> bool:
    """Return whether a span's output is a request for human approval. Scans every output attribute in full."""
    outputs = (value for key, value in span.attributes.items() if _OUTPUT_KEY.search(key))
    return any(_APPROVAL_REQUEST.search(str(value)) for value in outputs)
