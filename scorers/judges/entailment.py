"""The local grounding judge: an NLI model checks that the sources entail each sentence of the replies."""

import functools
import re
import threading
from collections.abc import Callable

from ingest.common.outbound import Unavailable
from ingest.common.values import as_text
from scorers.config import Entailment
from scorers.judges.excerpt import EvidenceEntry
from scorers.verdict import NO_CONTENT, NOT_APPLICABLE, Finding

_SENTENCE_END = re.compile(r"(?<=[^\W\d]{2}[.!?])\s+|\n+")
_PASSAGE = re.compile(r".{1,1000}(?:\s|$)|.{1,1000}", re.DOTALL)
_PASSAGES_TRIED = 3
_LEAST_WORDS_OF_A_CLAIM = 3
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


def _claims(reply: str) -> list[str]:
    """Split a reply into sentences, without questions and short fragments."""
    claims = []
    for piece in _SENTENCE_END.split(reply):
        sentence = piece.strip()
        if len(sentence.split()) >= _LEAST_WORDS_OF_A_CLAIM and not sentence.endswith("?"):
            claims.append(sentence)
    return claims


def weakest_claim(model: str, entries: list[EvidenceEntry]) -> tuple[float, str] | None:
    """Return the lowest entailment probability among the replies' sentences, and that sentence.

    Returns None if there are no claims or no sources. Blocks while another thread uses the model. Raises `Unavailable`
    if the model cannot be loaded.
    """
    claims = []
    words_by_passage = {}
    for entry in entries:
        if entry.kind == "reply":
            claims += _claims(entry.content)
        else:
            for passage in _PASSAGE.findall(as_text(entry.content) or ""):
                words_by_passage[passage] = _words(passage)
    if not words_by_passage or not claims:
        return None
    with _lock:
        entails = _load(model)

        def support(claim: str) -> float:
            claim_words = _words(claim)
            nearest = sorted(words_by_passage, key=lambda passage: -len(words_by_passage[passage] & claim_words))
            return max(entails(passage, claim) for passage in nearest[:_PASSAGES_TRIED])

        return min((support(claim), claim) for claim in claims)


def judge(settings: Entailment, entries: list[EvidenceEntry]) -> tuple[Finding, float | None]:
    """Return whether every claim is entailed, and the model's confidence (None if the model did not run)."""
    if any(entry.content is None for entry in entries):
        return NO_CONTENT, None
    weakest = weakest_claim(settings.model, entries)
    if weakest is None:
        return NOT_APPLICABLE, None
    support, claim = weakest
    if support >= settings.threshold:
        return Finding("pass"), support
    return Finding("fail", "not_entailed", seen=f"No source entails: {claim}"), 1 - support
