"""Requests that have each stopped a pipeline, or lost its data. Each is of the service `bad`."""

import json

from tests.support.traffic import GOOD, START, as_genai, conversation, request, says, span, user, uses


def call(session_id, name="call", values=None, **options):
    given = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": session_id,
        "gen_ai.input.messages": [as_genai(user("Hello?"))],
        "gen_ai.output.messages": [as_genai(says("Hello."))],
    }
    return span(session_id, name, given | (values or {}), **options)


def wrappers_of_equal_times(name):
    attempts = [call(name, f"try {n}", start=START + 0.1 + n, seconds=0.9, parent="inner") for n in range(2)]
    wrappers = [call(name, "inner", seconds=3, parent="outer"), call(name, "outer", seconds=3)]
    return request(attempts + wrappers, service="bad")


def recursive_schema(name, depth=14, leaf="xor"):
    def node(operator):
        properties = {"args": {"type": "array", "items": {"$ref": "#"}}, "op": {"const": operator}}
        return {"type": "object", "properties": properties, "required": ["op"]}

    argument = {"op": leaf}
    for _ in range(depth):
        argument = {"op": "and", "args": [argument]}
    asked = {"type": "tool_call", "id": "c", "name": "search", "arguments": argument}
    values = {
        "gen_ai.tool.definitions": [{"name": "search", "parameters": {"anyOf": [*map(node, ("and", "or", "not"))]}}],
        "gen_ai.output.messages": [{"role": "assistant", "parts": [asked]}],
    }
    return request([call(name, values=values)], service="bad")


def log_lines(count, seed=0):
    lines = (f"{n} WARN Worker{seed} lost Zorblat{chr(97 + n % 26)}x for user{n}@example.com" for n in range(count))
    return "\n".join(lines)


def pasted_log(name, lines=40_000):
    return request(conversation(name, [user(log_lines(lines)), says("It is the disk.")]), service="bad")


def large_results(name, turns=20, lines=4000):
    messages = []
    for turn in range(turns):
        messages += [user(f"Read file {turn}."), *uses("read", log_lines(lines, turn), file=turn), says("Done.")]
    return request(conversation(name, messages, window=1), service="bad")


def constant_id(name, traces=300):
    spans = [call((name, n), values={"gen_ai.conversation.id": "constant"}, start=START + n) for n in range(traces)]
    return request(spans, service="bad")


def rootless(name):
    history = [as_genai({"role": "system", "content": "Be brief. " * 20_000}), as_genai(user("Hi"))]
    values = {"gen_ai.input.messages": json.dumps(history)}
    return request([call(f"{name}-{n}", values=values, parent="elsewhere") for n in range(50)], service="bad")


def many_versions(name, versions=100):
    merged = request([], service="bad")
    for number in range(versions):
        merged.MergeFrom(request(conversation(f"{name}-{number}", GOOD), f"{name}-{number}", "bad"))
    return merged


def hangs_the_scorer(name):
    return request(conversation(name, [user("hang"), says("Oh.")]), service="bad")


HANGING_SCORER = """import time

def check(session):
    if session.messages[0]["content"] == "hang":
        time.sleep(1e6)
    return True
"""
