"""Message parts of the OpenTelemetry GenAI conventions, with the extensions that libraries add to them."""

from ingest.providers.parts import Provider, call, media, result, served_call, summary, text, unseen

_SERVED_TOOLS = ("code_interpreter", "image_generation", "mcp_server", "search")
_LOCAL_TOOLS = ("shell", "computer")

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
    finish_kinds={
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

# Microsoft's Agent Framework passes its own content types through where the conventions have no part for them.
AGENT_FRAMEWORK = Provider(
    parts={
        **dict.fromkeys(("data", "hosted_file", "hosted_vector_store"), media),
        **dict.fromkeys((f"{tool}_tool_call" for tool in _SERVED_TOOLS), served_call),
        **dict.fromkeys((f"{tool}_tool_call" for tool in _LOCAL_TOOLS), call),
        **dict.fromkeys((f"{tool}_tool_result" for tool in _SERVED_TOOLS + _LOCAL_TOOLS), result),
        **dict.fromkeys(("text_reasoning", "usage", "function_approval_response"), unseen),
        "function_result": result,
        "function_approval_request": lambda content: call(content.get("function_call") or {}),
    },
)
