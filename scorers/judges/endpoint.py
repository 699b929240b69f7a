"""One model behind an OpenAI-compatible endpoint."""

import re
from dataclasses import dataclass
from typing import Any

import httpx

from ingest.common.retrying import Unavailable, retry_after
from ingest.common.values import as_count, first

_ABOUT_THE_REQUEST = re.compile("context|too long|too large|length|content.?(filter|policy|management)", re.IGNORECASE)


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
        return "".join(first(part, "text") or "" for part in content) if isinstance(content, list) else str(content)


class Endpoint:
    def __init__(self, base_url: str, model: str, api_key: str | None, timeout: float) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._http = httpx.Client(base_url=base_url, headers=headers, timeout=timeout)
        self._model = model
        self._unsupported: set[str] = set()

    def complete(self, messages: list[dict[str, Any]], optional: dict[str, Any], **parameters: Any) -> Completion:
        """`optional` are parameters that are dropped, from then on, if the endpoint refuses them."""
        while True:
            asked = {name: value for name, value in optional.items() if name not in self._unsupported}
            try:
                response = self._http.post(
                    "chat/completions", json={"model": self._model, "messages": messages, **asked, **parameters}
                )
            except httpx.HTTPError as error:
                raise Unavailable(type(error).__name__) from None
            if response.status_code not in (400, 413, 422):
                break
            complaint = response.text.replace("json_schema", "response_format")
            if refused := {name for name in asked if name in complaint}:
                self._unsupported |= refused
            elif response.status_code == 413 or _ABOUT_THE_REQUEST.search(complaint):
                raise Rejected(f"HTTP {response.status_code}")
            else:
                break
        if not response.is_success:
            raise Unavailable(f"HTTP {response.status_code}", retry_after(response.headers))
        try:
            answer = response.json()
            choice, usage = answer["choices"][0], answer.get("usage")
            tokens = as_count(first(usage, "prompt_tokens")), as_count(first(usage, "completion_tokens"))
            return Completion(dict(choice["message"]), str(choice.get("finish_reason")), *tokens)
        except (ValueError, LookupError, TypeError):
            raise Unavailable("the answer is not a chat completion") from None
