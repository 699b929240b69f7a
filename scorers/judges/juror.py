"""Calls to one judge model, with usage accounting and detection of truncated prompts."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ingest.common.outbound import Unavailable
from scorers.config import JudgeConfig
from scorers.judges.cuts import CutDetector, estimated_tokens, lengthened
from scorers.judges.endpoint import Completion, Endpoint, Messages, Rejected
from scorers.judges.excerpt import count_tokens
from scorers.verdict import Finding

_CUT_REMEDY = "Raise the server's context length (for Ollama, OLLAMA_CONTEXT_LENGTH), or lower the judge's `budget`."


class Usage(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


class Said(NamedTuple):
    text: str
    problem: Finding | None  # If set, `text` must not be used.
    usage: Usage


class JudgeInterrupted(Unavailable):
    """An outage partway through a judgement. `paid` is the usage of the earlier calls, whose results are lost."""

    def __init__(self, cause: Unavailable, paid: list[Usage]) -> None:
        super().__init__(str(cause), cause.retry_after)
        self.paid: list[Usage] = [*paid, *(cause.paid if isinstance(cause, JudgeInterrupted) else ())]


@contextlib.contextmanager
def keeping_count(paid: Iterable[Usage]) -> Iterator[None]:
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


def answering_with(properties: dict[str, Any]) -> dict[str, Any]:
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
        self._cuts = CutDetector()

    def ask(self, messages: Messages, optional: dict[str, Any]) -> Said:
        """Send a prompt and block for the reply. Raises `Unavailable` if the call should be retried later."""
        try:
            completion = self.complete(messages, optional)
        except Rejected as error:
            return Said("", Finding("error", "request_rejected", f"The judge refused the request ({error})."), Usage())
        paid = [self._usage(messages, completion)]
        counted = completion.input_tokens
        if counted not in self._cuts.limits and self._cuts.is_suspect(messages, counted):
            # A server that rejects the padded prompt does not truncate silently.
            with keeping_count(paid), contextlib.suppress(Rejected):
                probe = self.complete(lengthened(messages), optional)
                self._cuts.learn(messages, counted, probe.input_tokens)
                paid.append(self._usage(messages, probe))
        return Said(completion.text, self._problem_with(completion), total(paid))

    def complete(self, messages: Messages, optional: dict[str, Any]) -> Completion:
        return self.endpoint.complete(messages, optional, **self._config.parameters)

    def _problem_with(self, completion: Completion) -> Finding | None:
        if completion.input_tokens in self._cuts.limits:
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
        return Usage(input_tokens, output_tokens, self._config.price.cost(input_tokens, output_tokens))
