"""A judge that needs no key: a local NLI model says whether the sources entail each sentence of the replies."""

import functools
import re
import threading
from collections.abc import Callable

from ingest.common.retrying import Unavailable
from ingest.common.values import as_text
from scorers.config import Entailment
from scorers.judges.excerpt import EvidenceEntry
from scorers.verdict import NO_CONTENT, NOT_APPLICABLE, Finding

_SENTENCE_END = re.compile(r"(?<=[^\W\d]{2}[.!?])\s+|\n+")
_PASSAGE = re.compile(r".{1,1000}(?:\s|$)|.{1,1000}", re.DOTALL)
_PASSAGES_TRIED = 3
_lock = threading.Lock()


@functools.cache
def _load(name: str) -> Callable[[str, str], float]:
    try:
        from transformers import pipeline
    except ImportError:
        raise Unavailable("the NLI judge needs the `nli` extra: pip install '.[nli]'") from None
    try:
        classify = pipeline("text-classification", model=name, top_k=None, device="cpu")
    except OSError:
        raise Unavailable(f"the NLI model {name} cannot be loaded") from None

    def entails(premise: str, claim: str) -> float:
        scores = classify({"text": premise, "text_pair": claim}, truncation=True, max_length=512)
        return float(next(item["score"] for item in scores if item["label"].lower().startswith("entail")))

    return entails


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def weakest_claim(model: str, records: list[EvidenceEntry]) -> tuple[float, str] | None:
    """The sentence that its best passage supports least, with that probability. Questions claim nothing."""
    sources = (as_text(record.content) or "" for record in records if record.kind != "reply")
    passages = {passage: _words(passage) for text in sources for passage in _PASSAGE.findall(text)}
    replies = (record.content for record in records if record.kind == "reply")
    claims = [
        s.strip()
        for text in replies
        for s in _SENTENCE_END.split(text)
        if len(s.split()) > 2 and not s.rstrip().endswith("?")
    ]
    if not passages or not claims:
        return None
    with _lock:
        entails = _load(model)

        def support(claim: str) -> float:
            nearest = sorted(passages, key=lambda passage: -len(passages[passage] & _words(claim)))
            return max(entails(passage, claim) for passage in nearest[:_PASSAGES_TRIED])

        return min((support(claim), claim) for claim in claims)


def judge(settings: Entailment, records: list[EvidenceEntry]) -> tuple[Finding, float | None]:
    if any(record.content is None for record in records):
        return NO_CONTENT, None
    if (weakest := weakest_claim(settings.model, records)) is None:
        return NOT_APPLICABLE, None
    support, claim = weakest
    if support >= settings.threshold:
        return Finding("pass"), support
    return Finding("fail", "not_entailed", seen=f"No source entails: {claim}"), 1 - support
