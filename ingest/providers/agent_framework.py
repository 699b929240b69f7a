"""Reads the contents that Microsoft's Agent Framework passes through, where the conventions have no part for them."""

from ingest.providers.base import Provider, call, media, result, served_call, unseen

_SERVED_TOOLS = ("code_interpreter", "image_generation", "mcp_server", "search")
_LOCAL_TOOLS = ("shell", "computer")

PROVIDER = Provider(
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
