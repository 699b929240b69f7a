"""Content parts of the Vercel AI SDK."""

from typing import Any

from ingest.providers.parts import Part, Provider, call, context, media, result, served_call, text, unseen


def _call(part: dict[str, Any]) -> list[Part]:
    return served_call(part) if part.get("providerExecuted") else call(part)


PROVIDER = Provider(
    parts={
        "text": text,
        "image": media,
        "file": media,
        "source": context,
        "tool-call": _call,
        **dict.fromkeys(("tool-result", "tool-error"), result),
        # The call that needs approval is a part of its own.
        **dict.fromkeys(("reasoning", "step-start", "tool-approval-request", "tool-approval-response"), unseen),
    },
)
