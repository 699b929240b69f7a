"""The interface of a Python scorer: a function that a criterion names with `rule: {python: FILE.py:FUNCTION}`.

Import `Session` and `Step` for type hints only; a scorer works without importing tracejury.

Args:
    session: A `Session` with raw, unmasked text. The scorer is called once per session, or once per turn or step if
        the criterion sets `level`. It is called again when a late turn extends the session.
    **arguments: The rule's `arguments` from the config, as keyword arguments.

Returns:
    `result`, `(result, note)` or `(result, note, step)`.

    - `result` is True (pass), False (fail), None (not applicable), or one of "pass", "fail", "not_applicable",
      "unknown" and "error". A failure becomes "unknown" if a reply's text was not captured.
    - `note` is a string for the reviewer. It may quote the conversation, and is masked before it is stored.
    - `step` is the item of `session.steps` to blame.

An exception, any other result, or exceeding the rule's `timeout` (10 s per session) gives an `error` verdict, which
does not count against the agent. The scorer runs in a subprocess of tracejury's Python, one call at a time, and must
not be `async`. Editing its file changes its scorer version.

Example:
    In `checks.py`::

        import json


        def refund_within(session, limit):
            refunds = [step for step in session.steps if step.kind == "tool" and step.name == "issue_refund"]
            for step in refunds:
                if step.arguments is None:
                    return "unknown"
                amount = json.loads(step.arguments)["amount"]
                if amount > limit:
                    return False, f"refunded {amount}", step
            return True if refunds else None

    In `tracejury.yaml`::

        criteria:
          - name: small_refunds
            rule:
              python: {function: "checks.py:refund_within", arguments: {limit: 100}}

    Then run `tracejury score conversations.jsonl`.
"""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass
class Step:
    """One message, retrieval or tool call. A tool step combines the call and its result.

    Attributes:
        kind: The message's role, or "tool" or "retrieval".
        id: Unique within the session.
        turn: The number of the exchange with the user, from 1.
        text: The message, the tool's result or the retrieved documents. None if it was not captured.
        name: The tool's or model's name.
        agent: The name of the agent that acted, or "" if the spans give none.
        arguments: A tool call's arguments as a JSON string. None if they were not captured, and for other kinds.
        error: The span's error, or "" if it did not fail.
        finish_reason: Why the model stopped, in the provider's words, or "".
        inherited: Whether the step is known only from resent history, and did not happen in this session.
        internal: Whether it happened inside a tool or a side call, unseen by the user.
        cut: Whether `text` or `arguments` is truncated.
        end_state: How the step's turn ended.
    """

    kind: Literal["system", "user", "assistant", "tool", "retrieval"]
    id: str
    turn: int
    text: str | None
    name: str
    agent: str
    arguments: str | None
    error: str
    finish_reason: str
    inherited: bool
    internal: bool
    cut: bool
    end_state: Literal["answered", "failed", "cancelled", "awaiting_approval", "unfinished"]


@dataclass
class Session:
    """The part of a conversation that the criterion's `level` selects: the whole session, one turn or one step.

    Attributes:
        service: The agent's `service.name`.
        version: The agent's version.
        attributes: Those named in `sessions.keep_attributes`, `sampling.high_risk` or a criterion's `when`.
        steps: The steps, in order.
        messages: The same steps in OpenAI's chat format.
    """

    service: str
    version: str
    attributes: dict[str, str]
    steps: list[Step]
    messages: list[dict[str, Any]]
