"""Reads the parts of the OpenTelemetry GenAI conventions, and the roles that smaller libraries put in them."""

from ingest.providers.base import Provider, call, media, result, served_call, summary, text, unseen

PROVIDER = Provider(
    parts={
        "text": text,
        "reasoning": unseen,
        "compaction": summary,
        "tool_call": call,
        "tool_call_response": result,
        "server_tool_call": served_call,
        "server_tool_call_response": result,
        **dict.fromkeys(("blob", "file", "uri", "binary"), media),
    },
    keyed_parts={"content": text},
    roles={
        "system": "system",
        "user": "user",
        **dict.fromkeys(("assistant", "chatbot", "bot", "tool-call"), "assistant"),
        **dict.fromkeys(("tool", "ipython", "tool-response"), "tool"),
    },
    endings={
        **dict.fromkeys(("stop", "complete", "eos", "eos_token"), "complete"),
        **dict.fromkeys(
            (
                "length",
                "model_length",
                "token_limit",
                "length_limit",
                "max_completion_tokens",
                "error_limit",
                "maxtokens",
            ),
            "limit",
        ),
        **dict.fromkeys(("content_filter", "error"), "stopped"),
        "tool_call": "tools",
    },
)
