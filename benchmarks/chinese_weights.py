"""Fits the weights of `samplers/deidentify/chinese/evidence.py`, and prints them for pasting there."""

import re

import numpy as np
from common import ROOT, arguments, read_rows
from scipy.optimize import minimize
from scipy.special import expit

from samplers.deidentify.chinese.evidence import _WEIGHTS, SplitText, features, tag_words
from samplers.deidentify.chinese.names import candidates
from samplers.deidentify.decode import _PLAIN

PENALTY = 0.35
LEAST_LOG_ODDS = -2.0  # A leak is worse than a word too many, so about one chance in eight is enough to mask.
WEIBO_SHARE = 0.4  # Posts are less like our users' text than the other sets are.


def examples(rows):
    """Yields the signs of each candidate, and whether it is exactly a name."""
    for row in rows:
        text = row["text"].translate(_PLAIN)
        split = SplitText(text, tag_words(text, guesses=False), tag_words(text, guesses=True))
        spans = [(span["start"], span["end"], span["type"].lower()) for span in row["spans"]]
        names = {(start, end) for start, end, kind in spans if kind in ("person", "name", "per.nam")}
        # Other rules find addresses, handles and long names, so what lies in those is no example.
        others = [(start, end) for start, end, _ in spans if (start, end) not in names or end - start > 4]
        others += [handle.span() for handle in re.finditer(r"@[\w-]{1,18}", text)]
        for candidate in candidates(text):
            is_name = (candidate.start, candidate.end) in names
            if is_name or not any(start <= candidate.start and candidate.end <= end for start, end in others):
                yield set(features(split, candidate)), is_name


def fit(features, labels, shares):
    def loss(weights):
        odds = features @ weights
        penalised = np.r_[0, weights[1:]]
        value = shares @ (np.logaddexp(0, odds) - labels * odds) + PENALTY * penalised @ penalised
        return value, features.T @ (shares * (expit(odds) - labels)) + 2 * PENALTY * penalised

    return minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x


options = arguments(__doc__).parse_args()
files = dict.fromkeys(sorted((ROOT / "tests" / "fixtures" / "masking").glob("chinese-*.jsonl")), 1.0)
files[options.data / "ner-zh-weibo" / "train.jsonl"] = WEIBO_SHARE
rows = [
    ([feature in found for feature in _WEIGHTS], is_name, share)
    for file, share in files.items()
    for found, is_name in examples(read_rows(file))
]
weights = fit(*(np.array(column, float) for column in zip(*rows, strict=True)))
weights[0] -= LEAST_LOG_ODDS
for feature, weight in zip(_WEIGHTS, weights, strict=True):
    print(f'    "{feature}": {round(4 * weight)},')
