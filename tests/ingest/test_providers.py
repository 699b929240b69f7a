"""Each provider's table is checked against its SDK, so that a new type fails here at the next upgrade."""

import typing

import pytest

from ingest.model import NOT_SHOWN, Message, Operation, ServedCall, ToolRequest
from ingest.providers import FINISH_KINDS, KEYED_PARTS, PARTS, PROVIDERS, ROLES, classify_finish_reason, first_reason
from ingest.providers.langchain import as_chat_message
from ingest.providers.messages import read_messages
from ingest.providers.payloads import fill_response
from tests.support import takes_long


def literals(annotation, field=None):
    """Return the values of a `Literal`, or those of one field in each class of a union."""
    origin = typing.get_origin(annotation)
    if origin is typing.Literal:
        return set() if field else set(typing.get_args(annotation))
    if origin:
        return {value for inner in typing.get_args(annotation) for value in literals(inner, field)}
    if not field or not isinstance(annotation, type):
        return set()
    if hasattr(annotation, "model_fields"):
        return literals(annotation.model_fields[field].annotation)
    return literals(typing.get_type_hints(annotation).get(field))


def assert_known(names, table, but=()):
    assert names and set(names) - set(table) == set(but)


def test_openai_chat():
    takes_long()
    from openai.types import chat

    assert_known(literals(chat.ChatCompletionContentPartParam, "type"), PARTS)
    assert_known(literals(chat.ChatCompletionMessageToolCallUnion, "type"), PARTS)
    assert_known(literals(chat.ChatCompletionMessageParam, "role"), ROLES)
    assert_known(literals(chat.chat_completion.Choice, "finish_reason"), FINISH_KINDS)


def test_openai_responses():
    takes_long()
    from openai.types import responses

    assert_known(literals(responses.ResponseOutputItem, "type"), PARTS, but=["message"])
    assert_known(literals(responses.ResponseInputItemParam, "type"), PARTS, but=["message"])
    assert_known(literals(responses.ResponseInputContentParam, "type"), PARTS)
    assert_known(literals(responses.response.IncompleteDetails, "reason"), FINISH_KINDS)


def test_anthropic():
    takes_long()
    from anthropic.types import beta

    assert_known(literals(beta.BetaContentBlockParam, "type"), PARTS)
    assert_known(literals(beta.BetaContentBlock, "type"), PARTS)
    assert_known(literals(beta.BetaStopReason), FINISH_KINDS)


def test_gemini():
    takes_long()
    from google.genai import types

    assert_known([name for key, field in types.Part.model_fields.items() for name in (key, field.alias)], KEYED_PARTS)
    reasons = [reason.value.lower() for reason in types.FinishReason]
    assert_known(reasons, FINISH_KINDS, but=["finish_reason_unspecified", "other"])


def test_bedrock():
    takes_long()
    import botocore.session

    api = botocore.session.get_session().get_service_model("bedrock-runtime")
    for shape in ("ContentBlock", "SystemContentBlock", "ToolResultContentBlock"):
        assert_known(api.shape_for(shape).members, KEYED_PARTS)
    assert_known(api.shape_for("StopReason").enum, FINISH_KINDS)


def test_langchain():
    takes_long()
    from langchain_core import load, messages

    assert_known(messages.content.KNOWN_BLOCK_TYPES, PARTS, but=["non_standard"])
    history = [
        messages.SystemMessage("Be kind."),
        messages.HumanMessage("Hi"),
        messages.AIMessageChunk("", tool_calls=[{"name": "look", "args": {}, "id": "1"}]),
        messages.ToolMessage("down", tool_call_id="1", status="error"),
        messages.ChatMessage("Sorry.", role="assistant"),
    ]
    for serialize in (load.dumpd, messages.message_to_dict, lambda message: message.model_dump()):
        assert read_messages([serialize(message) for message in history]) == [
            Message("system", "Be kind."),
            Message("user", "Hi"),
            Message("assistant", "", (ToolRequest("look", "1", "{}"),)),
            Message("tool", "down", call_id="1", is_error=True),
            Message("assistant", "Sorry."),
        ]


def test_langchain_in_javascript_names_only_the_class():
    message = {"lc": 1, "type": "constructor", "id": ["langchain_core", "messages", "AIMessage"]}
    assert as_chat_message(message | {"kwargs": {"content": "Hi"}}) == {"role": "ai", "content": "Hi"}


@pytest.mark.parametrize("table", ["parts", "keyed_parts", "roles", "finish_kinds"])
def test_no_two_providers_read_one_name_differently(table):
    entries = {entry for provider in PROVIDERS for entry in getattr(provider, table).items()}
    assert len(entries) == len(dict(entries))


def response(payload):
    call = Operation("model", "1", 0, 1)
    fill_response(call, payload)
    return call


SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"q": 1}}
NO_HITS = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}
RAN = [{"executableCode": {"code": "1/0"}}, {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "boom"}}]
RESPONSES = {
    "anthropic": (
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm"},
                SEARCH,
                {"type": "web_search_tool_result", "tool_use_id": "s", "content": NO_HITS},
                {"type": "text", "text": "Done"},
            ],
            "stop_reason": "model_context_window_exceeded",
            "usage": {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 20},
        },
        ("web_search", True),
    ),
    "responses": (
        {
            "output": [{"type": "reasoning"}, {"type": "mcp_call", "name": "look", "id": "m", "error": "down"}, SAID],
            "status": "incomplete",
            "incomplete_details": {"reason": "max_output_tokens"},
            "usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 90}, "output_tokens": 20},
        },
        ("look", True),
    ),
    "gemini": (
        {
            "candidates": [
                {
                    "content": {"role": "model", "parts": [{"text": "Hm", "thought": True}, *RAN, {"text": "Done"}]},
                    "finishReason": "MAX_TOKENS",
                }
            ],
            "usageMetadata": {
                **{"promptTokenCount": 100, "cachedContentTokenCount": 90},
                **{"candidatesTokenCount": 5, "thoughtsTokenCount": 15},
            },
        },
        ("code_execution", True),
    ),
    "bedrock": (
        {
            "output": {
                "message": {
                    "role": "assistant",
                    "content": [
                        {"reasoningContent": {"reasoningText": {"text": "Hm"}}},
                        {"toolUse": {"toolUseId": "t", "name": "ground", "input": {}, "type": "server_tool_use"}},
                        {"toolResult": {"toolUseId": "t", "content": [{"text": "found"}], "status": "success"}},
                        {"citationsContent": {"content": [{"text": "Done"}]}},
                    ],
                }
            },
            "stopReason": "max_tokens",
            "usage": {"inputTokens": 10, "cacheReadInputTokens": 90, "outputTokens": 20},
        },
        ("ground", False),
    ),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_a_whole_response_with_reasoning_a_served_tool_and_a_limit(name):
    payload, served = RESPONSES[name]
    call = response(payload)
    assert (call.output.text, call.output.requests, classify_finish_reason(call.finish_reason)) == ("Done", (), "limit")
    assert [(tool.name, tool.is_error) for tool in call.output.served] == [served]
    assert (call.input_tokens, call.cache_read_tokens, call.output_tokens) == (100, 90, 20)


def test_a_search_whose_hits_are_not_shown():
    searched = {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "q"}}
    assert response([searched, SAID]).output.served == (ServedCall("web_search", "w", '{"query":"q"}', NOT_SHOWN),)


@pytest.mark.parametrize("text", ['{"status": "ok", "output": 3}', '{"role": "admin", "level": 2}', "[1, 2]", "42"])
def test_json_that_the_model_wrote_is_its_answer(text):
    assert response(text).output == Message("assistant", text)


def test_several_results_in_one_message_stay_apart_from_the_users_words():
    results = [{"type": "tool_result", "tool_use_id": name, "content": name, "is_error": name == "b"} for name in "ab"]
    assert read_messages({"role": "user", "content": [*results, {"type": "text", "text": "Go on"}]}) == [
        Message("tool", "a", call_id="a"),
        Message("tool", "b", call_id="b", is_error=True),
        Message("user", "Go on"),
    ]


@pytest.mark.parametrize(
    "given",
    ["length", ["MAX_TOKENS"], '["max_output_tokens"]', "['length']", "FinishReason.MAX_TOKENS", "lengthlength"],
)
def test_each_way_of_saying_that_the_limit_was_hit(given):
    assert classify_finish_reason(first_reason(given)) == "limit"
