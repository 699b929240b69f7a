"""A client for OpenAI-compatible chat completions, with classification and redaction of provider errors."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx
import orjson

from ingest.common import outbound
from ingest.common.outbound import Unavailable, retry_after
from ingest.common.values import as_count, dig, first, parse

_TOO_LONG = re.compile(
    r"context.(length|window|size|limit)|too (long|large)|too many (input )?tokens|(input|prompt) (length|token)", re.I
)
_FILTERED = re.compile(r"content.?(filter|policy|management)|moderation|flagged|usage policy|guardrail", re.I)
_TOO_LARGE = 413
_REFUSALS = (400, _TOO_LARGE, 422)

Messages = list[dict[str, Any]]
_LONGEST_REASON = 300
_QUOTE = 20  # Characters in common with the request that count as a quotation.
_LIKE_A_KEY = re.compile(r"\b(?=[\w*-]*[\d*])[\w*-]{20,}")


class Rejected(Exception):
    """A permanent refusal of this prompt (too long, or filtered). Retrying cannot help."""


@dataclass(slots=True, frozen=True)
class Completion:
    message: dict[str, Any]
    finish_reason: str
    input_tokens: int
    output_tokens: int  # Includes reasoning tokens.
    cached_tokens: int = 0  # The input tokens that the provider's prefix cache served.

    @property
    def text(self) -> str:
        content = self.message.get("content") or ""
        if isinstance(content, list):
            return "".join(first(part, "text") or "" for part in content)
        return str(content)

    @property
    def was_filtered(self) -> bool:
        return bool(self.message.get("refusal")) or self.finish_reason.startswith(("content_filter", "refusal"))


class Endpoint:
    """A chat client for one model. Thread-safe; construction opens no connection."""

    def __init__(
        self, base_url: str, model: str, api_key: str | None, timeout: float, headers: Mapping[str, str] | None = None
    ) -> None:
        url = httpx.URL(base_url)  # Azure URLs have a query string.
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self._url = str(url.copy_with(path=f"{path}/chat/completions"))
        self._headers = {"content-type": "application/json"}
        if api_key:
            self._headers["authorization"] = f"Bearer {api_key}"
        self._headers |= {name.lower(): value for name, value in (headers or {}).items()}
        self._timeout = timeout
        self._model = model
        self._unsupported: set[str] = set()
        self.requests = 0

    def complete(self, messages: Messages, optional: dict[str, Any], **parameters: Any) -> Completion:
        """Request a completion, and block until the response or the timeout.

        If the endpoint refuses one of the `optional` parameters, it is dropped from this and all later requests.
        Nothing else is retried. Raises `Rejected` if the prompt is permanently refused, and `Unavailable`, which the
        caller should retry later, for any other failure.
        """
        while True:
            asked = {name: value for name, value in optional.items() if name not in self._unsupported} | parameters
            if "max_tokens" in asked and "max_tokens" in self._unsupported:
                asked["max_completion_tokens"] = asked.pop("max_tokens")
            response = self._post({"model": self._model, "messages": messages, **asked})
            if response.is_success:
                return _read_completion(response, messages)
            # Some servers name the unsupported format rather than the parameter.
            reason = _reason_in(response).replace("json_schema", "response_format")
            refused = {name for name in asked if name in reason and name not in parameters}
            if "max_tokens" in asked and "max_completion_tokens" in reason:
                refused.add("max_tokens")
            if response.status_code not in _REFUSALS or not refused:
                raise _failure(response, messages)
            self._unsupported |= refused

    def _post(self, body: dict[str, Any]) -> httpx.Response:
        self.requests += 1
        try:
            return outbound.post(self._url, orjson.dumps(body), self._headers, self._timeout)
        except outbound.UnusableSetting as error:
            raise Unavailable(str(error)) from None
        except httpx.HTTPError as error:
            raise Unavailable(type(error).__name__) from None


def _described(response: httpx.Response, reason: str, messages: Messages) -> str:
    shown = _redacted(reason, (str(message.get("content")) for message in messages))
    return f"HTTP {response.status_code}: {shown}" if shown else f"HTTP {response.status_code}"


def _failure(response: httpx.Response, messages: Messages) -> Rejected | Unavailable:
    reason = _reason_in(response)
    status = response.status_code
    described = _described(response, reason, messages)
    is_too_long = status == _TOO_LARGE or (status in _REFUSALS and _TOO_LONG.search(described))
    is_filtered = status in (*_REFUSALS, 403) and _FILTERED.search(described)
    return Rejected(described) if is_too_long or is_filtered else Unavailable(described, retry_after(response.headers))


def _read_completion(response: httpx.Response, messages: Messages) -> Completion:
    try:
        answer = response.json()
        choice = _first_choice(answer)
        finish_reason = str(choice.get("finish_reason"))
        if finish_reason == "error" or answer.get("error") or choice.get("error"):
            reason = _reason_in(response) or str(first(choice.get("error"), "message") or "the provider failed")
            raise Unavailable(_described(response, reason, messages))
        # Gemini's content filter omits the message, but sets a finish reason.
        message = choice.get("message") if choice.get("finish_reason") else choice["message"]
        usage = answer.get("usage")
        input_tokens = as_count(first(usage, "prompt_tokens"))
        thought_and_said = as_count(first(usage, "total_tokens")) - input_tokens
        output_tokens = max(as_count(first(usage, "completion_tokens")), thought_and_said)
        cached = min(input_tokens, as_count(dig(usage, "prompt_tokens_details", "cached_tokens")))
        return Completion(dict(message or {}), finish_reason, input_tokens, output_tokens, cached)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Unavailable("the answer is not a chat completion") from None


def _first_choice(answer: dict[str, Any]) -> dict[str, Any]:
    was_read_and_blocked = answer.get("choices") == [] and answer.get("usage") and "error" not in answer
    return {"finish_reason": "content_filter"} if was_read_and_blocked else (answer.get("choices") or [{}])[0]


def _reason_in(response: httpx.Response) -> str:
    """Extract the provider's error message from a response body."""
    body, _ = parse(response.text)
    return " ".join(_message_in(body).split())


def _message_in(body: Any) -> str:
    if isinstance(body, list):  # Gemini wraps its error in a list, and FastAPI lists each problem.
        return " ".join(map(_message_in, body[:3]))
    if not isinstance(body, dict):
        return "" if body is None or str(body).lstrip().startswith("<") else str(body)
    if raw := dig(body, "metadata", "raw"):  # OpenRouter's own message says only that the provider failed.
        return _message_in(parse(raw)[0] or raw if isinstance(raw, str) else raw)
    location = " ".join(map(str, first(body, "loc") or ()))
    return f"{location} {_message_in(first(body, 'error', 'message', 'detail', 'msg'))}"


def _redacted(reason: str, sent: Iterable[str]) -> str:
    """Truncate an error message where it starts to quote the request, and remove anything like an API key."""
    shown = reason[:_LONGEST_REASON]
    texts = [" ".join(text.split()) for text in sent]
    for start in range(len(shown) - _QUOTE + 1):
        if any(shown[start : start + _QUOTE] in text for text in texts):
            shown = shown[:start] + "…"
            break
    return _LIKE_A_KEY.sub("…", shown)
