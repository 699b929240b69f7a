"""A quick, seeded pass over what `benchmarks/fuzz.py` does at length."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.fuzz_targets import log_framing, masker_decoding, masking_seeds, otlp_to_session

PIECES = [
    '{"',
    '":',
    '"',
    "\\",
    "\\u",
    "d83d",
    "[",
    "]",
    "}",
    ",",
    "'",
    "&quot;",
    "&#x27;",
    "<a>",
    "</a>",
    "%40",
    "|",
    "\n",
]
PIECES += ["name", "ssn", "123-45-6789", "王", "İ", " ", "values (", "a=", "\t", ": ", "<tr>", "<td>", "</tr>"]


@settings(max_examples=600)
@given(st.binary(min_size=8, max_size=100))
def test_otlp_to_session(data):
    otlp_to_session(data)


@given(st.binary(max_size=200))
def test_log_framing(data):
    log_framing(data)


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_masker_decoding(pieces):
    masker_decoding("".join(pieces).encode())


def test_masker_on_spliced_texts():
    """Cutting real texts at random reaches the rules' rare branches far sooner than random characters do."""
    chance = random.Random(1)
    texts = masking_seeds()
    for _ in range(1500):
        first, second = chance.choices(texts, k=2)
        masker_decoding((first[: chance.randrange(len(first))] + second[chance.randrange(len(second)) :]).encode())
