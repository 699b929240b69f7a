"""Detection of an annoyed user in English, by logistic regression on the words and bigrams of a session's messages.

`benchmarks/annoyance.py` fits and measures the weights, on dialogues from STAR (Mosig, Mehri and Kober, 2020), which
its crowd workers labelled, and from tau-bench. Both are MIT-licensed.
"""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

from ingest.common.config import compiled

INTERCEPT = "<intercept>"  # Includes the threshold, so that a positive score means annoyed.

_FEWEST_MESSAGES = 3  # The weights have seen no shorter dialogue, so one needs a word of irritation too.
_MAX_MESSAGES = 30
_MAX_CHARACTERS = 600
_TOKEN = re.compile(r"[a-z']+|[!?]{1,2}")
# Each of these is too rare to get a weight of its own, so they share some.
_IRRITATION = compiled(
    r"\b(?:stupid|idiot\w*|dumb\w*|moron\w*|useless|worthless|incompeten\w+|ridiculous|pathetic|damn\w*|dammit|hell"
    r"|crap\w*|shit\w*|fuck\w*|freaking|frigging|wtf|sucks?|ugh+|argh+|jeez|geez|sheesh|grr+|annoy\w+|seriously|kidding"
    r"|whatever|forget it|never ?mind|hurry|come on|for nothing|no help|not help\w*|unhelpful|waste of|wast\w+ my"
    r"|shut up|screw|hate|already|i said|told you|are you (?:even|deaf|serious|there)|why (?:can't|won't) you"
    r"|not listening|do your job|terrible|awful|worst|garbage|lousy|jerk|fool|(?:is|what) a joke|my god)\b"
)
_COPIES = 3  # Of each shared feature, which weakens the ridge penalty on it.


def features_of(messages: Sequence[str]) -> set[str]:
    texts = [message[:_MAX_CHARACTERS].lower().replace("’", "'") for message in messages[-_MAX_MESSAGES:]]
    found: set[str] = set()
    for text in texts:
        words = _TOKEN.findall(text)
        found.update(words, map("{} {}".format, ["^", *words], [*words, "$"]))
    irritated = len(_IRRITATION.findall("\n".join(texts).encode(errors="replace")))
    return found | {f"<irritated {times} {copy}>" for times in range(min(irritated, 2)) for copy in range(_COPIES)}


def scale_of(features: set[str]) -> float:
    """Return the factor on a session's features, which keeps mere length from looking like annoyance."""
    return float(((len(features) + 20) / 120) ** -0.25)


def score(features: set[str], weights: Mapping[str, float]) -> float:
    return weights[INTERCEPT] + scale_of(features) * sum(map(weights.__getitem__, features & weights.keys()))


def is_annoyed(messages: Iterable[str]) -> bool:
    said = list(messages)
    features = features_of(said)
    has_evidence = len(said) >= _FEWEST_MESSAGES or "<irritated 0 0>" in features
    return has_evidence and score(features, _weights()) > 0


@functools.cache
def _weights() -> dict[str, float]:
    lines = (resources.files("scorers") / "annoyance.tsv").read_text(encoding="utf-8").splitlines()
    return {feature: float(weight) for feature, _, weight in (line.partition("\t") for line in lines)}
