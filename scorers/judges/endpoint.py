"""Asks one model behind an OpenAI-compatible endpoint."""

import re
from dataclasses import dataclass
from typing import Any

import httpx
import orjson

from ingest.common import outside
from ingest.common.retrying import Unavailable, retry_after
from ingest.common.values import as_count, first

_ABOUT_THE_REQUEST = re.compile("context|too long|too large|length|content.?(filter|policy|management)", re.IGNORECASE)
_TOO_LARGE = 413
_REFUSALS = (400, _TOO_LARGE, 422)


class Rejected(Exception):
    """The endpoint will never take this question."""


@dataclass(slots=True, frozen=True)
class Completion:
    message: dict[str, Any]
    finish_reason: str
    input_tokens: int
    output_tokens: int

    @property
    def text(self) -> str:
        content = self.message.get("content") or ""
        if isinstance(content, list):
            return "".join(first(part, "text") or "" for part in content)
        return str(content)


class Endpoint:
    """An endpoint sends chat requests to one model.

    A `Judge` keeps one for each juror, and may call it from several threads at once. Making one opens no connection.
    """

    def __init__(self, base_url: str, model: str, api_key: str | None, timeout: float) -> None:
        self._url = f"{base_url.rstrip('/')}/chat/completions"
        self._headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {api_key}"} if api_key else {}
        )
        self._timeout = timeout
        self._model = model
        self._unsupported: set[str] = set()

    def complete(self, messages: list[dict[str, Any]], optional: dict[str, Any], **parameters: Any) -> Completion:
        """Asks the model, and blocks until it answers or the timeout passes.

        If the endpoint refuses one of the `optional` parameters, the request is sent again without it, as are all later
        ones. Nothing else is retried here. This raises `Rejected` if the question itself will never be taken, and
        `Unavailable` for any other trouble, after which the caller should ask again later.
        """
        while True:
            asked = {name: value for name, value in optional.items() if name not in self._unsupported}
            response = self._post({"model": self._model, "messages": messages, **asked, **parameters})
            if response.status_code not in _REFUSALS:
                return _read_completion(response)
            # Some servers name the kind of response format that they lack, and not the parameter.
            complaint = response.text.replace("json_schema", "response_format")
            if refused := {name for name in asked if name in complaint}:
                self._unsupported |= refused
            elif response.status_code == _TOO_LARGE or _ABOUT_THE_REQUEST.search(complaint):
                raise Rejected(f"HTTP {response.status_code}")
            else:
                raise _unavailable(response)

    def _post(self, body: dict[str, Any]) -> httpx.Response:
        try:
            return outside.post(self._url, orjson.dumps(body), self._headers, self._timeout)
        except httpx.HTTPError as error:
            raise Unavailable(type(error).__name__) from None


def _unavailable(response: httpx.Response) -> Unavailable:
    return Unavailable(f"HTTP {response.status_code}", retry_after(response.headers))


def _read_completion(response: httpx.Response) -> Completion:
    if not response.is_success:
        raise _unavailable(response)
    try:
        answer = response.json()
        choice = answer["choices"][0]
        usage = answer.get("usage")
        return Completion(
            message=dict(choice["message"]),
            finish_reason=str(choice.get("finish_reason")),
            input_tokens=as_count(first(usage, "prompt_tokens")),
            output_tokens=as_count(first(usage, "completion_tokens")),
        )
    except (ValueError, LookupError, TypeError):
        raise Unavailable("the answer is not a chat completion") from None
