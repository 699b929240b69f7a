"""Calls to one judge model, with usage accounting and detection of truncated prompts."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ingest.common.outbound import Unavailable
from scorers.config import JudgeConfig
from scorers.judges.endpoint import Completion, Endpoint, Messages, Rejected
from scorers.judges.excerpt import count_tokens
from scorers.verdict import Finding

_CUT_REMEDY = "Raise the server's context length (for Ollama, OLLAMA_CONTEXT_LENGTH), or lower the judge's `budget`."
_USUAL_CONTEXT = 512  # Context lengths are multiples of this.
_SLACK = 8  # Tokens of the context that a server may reserve.
_PADDING = " pad" * 300


def estimated_tokens(messages: Messages) -> int:
    return sum(count_tokens(message["content"]) for message in messages)


def padded(messages: Messages) -> Messages:
    return [*messages[:-1], messages[-1] | {"content": messages[-1]["content"] + _PADDING}]


class TruncationDetector:
    """Detection of silent prompt truncation, as Ollama does it.

    The only sign is the reported input token count. When that looks like a context limit, the caller resends a padded
    prompt: if the count does not grow, the server is truncating.
    """

    def __init__(self) -> None:
        self.limits: set[int] = set()  # Token counts at which truncation was confirmed.
        self._lowest_ratio = 1.0  # Lowest ratio of reported to estimated tokens on an untruncated prompt.

    def is_suspect(self, messages: Messages, counted: int) -> bool:
        if counted < _USUAL_CONTEXT - _SLACK:
            return False
        is_round = min(counted % _USUAL_CONTEXT, -counted % _USUAL_CONTEXT) <= _SLACK
        return is_round or counted < 0.9 * self._lowest_ratio * estimated_tokens(messages)

    def learn(self, messages: Messages, counted: int, counted_when_longer: int) -> None:
        if abs(counted_when_longer - counted) <= _SLACK:
            self.limits.add(counted)
        else:
            self._lowest_ratio = min(self._lowest_ratio, counted / estimated_tokens(messages))


class Usage(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


class JurorReply(NamedTuple):
    text: str
    problem: Finding | None  # If set, `text` must not be used.
    usage: Usage


class JudgeInterrupted(Unavailable):
    """An outage partway through a judgement. `paid` is the usage of the earlier calls, which is still charged."""

    def __init__(self, cause: Unavailable, paid: list[Usage]) -> None:
        super().__init__(str(cause), cause.retry_after)
        self.paid: list[Usage] = [*paid, *(cause.paid if isinstance(cause, JudgeInterrupted) else ())]


@contextlib.contextmanager
def charging_on_outage(paid: Iterable[Usage]) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise JudgeInterrupted(error, list(paid)) from None


def total(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


def fenced(evidence: str) -> str:
    # The delimiter is a hash of the evidence, so the evidence cannot contain its own closing fence.
    code = hashlib.sha256(evidence.encode()).hexdigest()[:16]
    return f"=== evidence {code} ===\n{evidence}\n=== end {code} ==="


def structured_output(properties: dict[str, Any]) -> dict[str, Any]:
    """Return optional request parameters for temperature 0 and structured output with these properties."""
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    form = {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}
    return {"temperature": 0, "response_format": form}


class JurorClient:
    """The client of one juror model. Thread-safe."""

    def __init__(self, config: JudgeConfig) -> None:
        key = config.api_key.get_secret_value() if config.api_key else None
        headers = {name: value.get_secret_value() for name, value in config.headers.items()}
        self.endpoint = Endpoint(str(config.base_url), config.model, key, config.timeout, headers)
        self._config = config
        self._truncation = TruncationDetector()

    def ask(self, messages: Messages, optional: dict[str, Any]) -> JurorReply:
        """Send a prompt and block for the reply. Raises `Unavailable` if the call should be retried later."""
        try:
            completion = self.complete(messages, optional)
        except Rejected as error:
            return JurorReply(
                "", Finding("error", "request_rejected", f"The judge refused the request ({error})."), Usage()
            )
        paid = [self._usage(messages, completion)]
        counted = completion.input_tokens
        if counted not in self._truncation.limits and self._truncation.is_suspect(messages, counted):
            # A server that rejects the padded prompt does not truncate silently.
            with charging_on_outage(paid), contextlib.suppress(Rejected):
                probe = self.complete(padded(messages), optional)
                self._truncation.learn(messages, counted, probe.input_tokens)
                paid.append(self._usage(messages, probe))
        return JurorReply(completion.text, self._problem_with(completion), total(paid))

    def complete(self, messages: Messages, optional: dict[str, Any]) -> Completion:
        return self.endpoint.complete(messages, optional, **self._config.parameters)

    def _problem_with(self, completion: Completion) -> Finding | None:
        if completion.input_tokens in self._truncation.limits:
            cut = f"The server read only {completion.input_tokens} tokens of the prompt."
            return Finding("error", "prompt_cut", f"{cut} {_CUT_REMEDY}")
        if completion.was_filtered:
            return Finding("error", "refusal", "The judge declined to answer.")
        if completion.finish_reason == "length":
            remedy = "Raise its `max_tokens`, or leave that out."
            return Finding("error", "cut_off", f"The judge's reply was cut off. {remedy}")
        return None

    def _usage(self, messages: Messages, completion: Completion) -> Usage:
        # Estimate usage that the server does not report, so that the daily budget still applies.
        input_tokens = completion.input_tokens or estimated_tokens(messages)
        output_tokens = completion.output_tokens or count_tokens(completion.text)
        cost = self._config.price.cost(input_tokens, output_tokens, completion.cached_tokens)
        return Usage(input_tokens, output_tokens, cost)
