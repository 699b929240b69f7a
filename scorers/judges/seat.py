"""Puts one question to one juror, and keeps count of what that cost."""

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
    problem: Finding | None  # If there is one, the text must not be used.
    usage: Usage


class Unfinished(Unavailable):
    """A juror was unavailable. The calls before it are of no use, and have been paid for."""

    def __init__(self, cause: Unavailable, paid: list[Usage]) -> None:
        super().__init__(str(cause), cause.retry_after)
        self.paid: list[Usage] = [*paid, *(cause.paid if isinstance(cause, Unfinished) else ())]


@contextlib.contextmanager
def keeping_count(paid: Iterable[Usage]) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise Unfinished(error, list(paid)) from None


def total(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


def fenced(evidence: str) -> str:
    # The code is a hash of the evidence, so the evidence cannot contain its own closing fence.
    code = hashlib.sha256(evidence.encode()).hexdigest()[:16]
    return f"=== evidence {code} ===\n{evidence}\n=== end {code} ==="


def answering_with(properties: dict[str, Any]) -> dict[str, Any]:
    """Returns the parameters that ask for a steady answer of this form. An endpoint may refuse them."""
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    form = {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}
    return {"temperature": 0, "response_format": form}


class Seat:
    """A seat is one model, with the endpoint that reaches it. Several threads may ask it at once."""

    def __init__(self, config: JudgeConfig) -> None:
        key = config.api_key.get_secret_value() if config.api_key else None
        headers = {name: value.get_secret_value() for name, value in config.headers.items()}
        self.endpoint = Endpoint(str(config.base_url), config.model, key, config.timeout, headers)
        self._config = config
        self._cuts = CutDetector()

    def ask(self, messages: Messages, optional: dict[str, Any]) -> Said:
        """Blocks until it answers. Raises `Unavailable` if the question should be asked again later."""
        try:
            completion = self.complete(messages, optional)
        except Rejected as error:
            return Said("", Finding("error", "request_rejected", f"The judge refused the request ({error})."), Usage())
        paid = [self._usage(messages, completion)]
        counted = completion.input_tokens
        if counted not in self._cuts.limits and self._cuts.is_suspect(messages, counted):
            # A server that refuses the longer prompt does not cut in silence.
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
        # A server that reports no usage must not make the budget endless.
        input_tokens = completion.input_tokens or estimated_tokens(messages)
        output_tokens = completion.output_tokens or count_tokens(completion.text)
        return Usage(input_tokens, output_tokens, self._config.price.cost(input_tokens, output_tokens))
