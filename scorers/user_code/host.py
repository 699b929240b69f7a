"""The subprocess that runs a user's function: `python host.py FUNCTION DESCRIPTOR`.

Standard library only: the user's Python may be as old as 3.8, and need not have tracejury installed.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import hashlib
import importlib
import inspect
import json
import os
import pickle
import runpy
import signal
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from multiprocessing.connection import Connection
from typing import Any

_STATUSES = ("pass", "fail", "not_applicable", "unknown", "error")
_STATUS_OF_RESULT = {True: "pass", False: "fail", None: "not_applicable"}
_OUR_PACKAGES = ("alerts", "ingest", "samplers", "scorers")
_OUR_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))


class _UsersPackagesFirst:
    """An import hook that lets a user's namespace package, such as `scorers/`, shadow tracejury's regular package."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _OUR_PACKAGES:
            return None
        return PathFinder.find_spec(name, [folder for folder in sys.path if os.path.realpath(folder) != _OUR_ROOT])


def _load(name: str) -> Callable[..., Any]:
    where, _, attribute = name.rpartition(":" if ":" in name else ".")
    sys.path.insert(0, os.getcwd())
    sys.meta_path.insert(0, _UsersPackagesFirst())
    found: Any
    if where.endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(where)))
        found = runpy.run_path(where)[attribute]
    else:
        found = importlib.import_module(where or attribute)
        for part in attribute.split("."):
            found = getattr(found, part)
    if not callable(found):
        raise TypeError("it is not a function; write module:function or file.py:function")
    return found  # type: ignore[no-any-return]


def _source_hash(function: Callable[..., Any]) -> str:
    if not inspect.isfunction(function):
        return ""
    with open(inspect.getfile(inspect.unwrap(function)), "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def _ask_scorer(function: Callable[..., Any], session: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Call a scorer, and normalise its return value. `tracejury/scorer.py` describes the contract."""
    types = importlib.import_module("tracejury.scorer")  # Scorers, unlike agents, run in tracejury's Python.
    names = [field.name for field in dataclasses.fields(types.Step)]
    session["steps"] = [types.Step(**{name: step[name] for name in names}) for step in session["steps"]]
    answer = function(types.Session(**session), **arguments)
    parts = answer if isinstance(answer, tuple) else (answer,)
    result = parts[0]
    seen = parts[1] if len(parts) > 1 else ""
    step = parts[2] if len(parts) > 2 else None
    if result is None or isinstance(result, bool):
        result = _STATUS_OF_RESULT[result]
    if not isinstance(result, str) or result not in _STATUSES:
        raise TypeError("a scorer returns True, False, None or a status")
    return {"status": result, "seen": str(seen), "step": getattr(step, "id", "")}


def _ask_agent(function: Callable[..., Any], messages: list[dict[str, Any]]) -> dict[str, Any]:
    """Call an agent, and normalise its next message: a string, a dict, or a provider SDK's pydantic object."""
    answer = function(messages)
    if inspect.iscoroutine(answer):
        answer = asyncio.run(answer)
    if hasattr(answer, "model_dump"):
        answer = answer.model_dump(exclude_none=True)
    if not isinstance(answer, dict):
        return {"content": answer}
    return {key: answer.get(key) for key in ("content", "tool_calls", "model", "usage")}


def _failure(error: BaseException) -> dict[str, Any]:
    frames = [(frame.filename, frame.lineno, frame.name) for frame in traceback.extract_tb(error.__traceback__)]
    return {"raised": type(error).__name__, "message": str(error), "frames": frames}


def _encode(reply: dict[str, Any]) -> bytes:
    return json.dumps(reply, default=str, skipkeys=True).encode()


def _serve(name: str, connection: Connection) -> None:
    try:
        function = _load(name)
        connection.send_bytes(_encode({"returned": _source_hash(function)}))
    except BaseException as error:
        connection.send_bytes(_encode(_failure(error)))
        return
    while True:
        role, given = pickle.loads(connection.recv_bytes())
        ask: Callable[..., Any] = _ask_scorer if role == "scorer" else _ask_agent
        try:
            reply = _encode({"returned": ask(function, **given)})
        except BaseException as error:  # Including SystemExit.
            reply = _encode(_failure(error))
        # The parent may kill this process as soon as it has the reply.
        sys.stdout.flush()
        connection.send_bytes(reply)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and kills this process.
    sys.path = [folder for folder in sys.path if folder != os.path.dirname(os.path.realpath(__file__))]
    with contextlib.suppress(EOFError, ConnectionError):  # The parent has exited.
        _serve(sys.argv[1], Connection(int(sys.argv[2])))
