import json
import random
import re
import sys

import pytest

import samplers.deidentify.masker  # noqa: F401
from samplers.deidentify.prefilter import Prefilter
from tests.support import ROOT

LITERALS = ("a", "k", "i", "S", "é", "1", "中", r"\?", r"\n")
ATOMS = (*LITERALS, r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", ".", "[^a]", "[a-c]", r"[^\W\d]", "[é1]")
ASSERTIONS = [r"^", r"$", r"\b", r"\B", r"\Z", r"(?<!a)", r"(?<=\d)", r"(?!1)"]
GROUPS = ("(?:{})", "({}|{})", "(?={})", "(?i:{})", "(?-i:{})", "(?:{})?", "(?:{}){{2,9}}", "(?:{})++", "(?:{})*?")


def random_pattern(chance, depth=0):
    parts = []
    for _ in range(chance.randint(1, 3)):
        if depth < 2 and chance.random() < 0.4:
            parts.append(chance.choice(GROUPS).format(*(random_pattern(chance, depth + 1) for _ in range(2))))
        else:
            parts.append(chance.choice(ASSERTIONS if chance.random() < 0.2 else ATOMS))
    return "".join(parts)


def test_no_pattern_that_matches_is_filtered_out():
    chance = random.Random(0)
    flags = (0, re.IGNORECASE, re.ASCII, re.MULTILINE, re.DOTALL)
    patterns = [re.compile(random_pattern(chance), chance.choice(flags)) for _ in range(400)]
    prefilter = Prefilter(*patterns)
    filtered_out = 0
    for _ in range(400):
        text = "".join(chance.choices("aAkK\u212aiİsſbéÉ1٣ \n\x1c\v?中_\ud800", k=chance.randint(0, 6)))
        passed = prefilter.candidates(text)
        assert not [pattern for pattern in patterns if pattern.search(text) and pattern not in passed], repr(text)
        filtered_out += len(patterns) - len(passed)
    assert filtered_out > 400 * 400 / 4


def test_the_maskers_prefilters_change_no_match():
    modules = [module for name, module in sys.modules.items() if name.startswith("samplers.deidentify")]
    prefilters = [value for module in modules for value in vars(module).values() if isinstance(value, Prefilter)]
    files = (ROOT / "tests/fixtures/masking").glob("*.jsonl")
    texts = [json.loads(line)["text"] for file in files for line in file.read_text().splitlines()]
    assert len(prefilters) > 5
    for prefilter in prefilters:
        for text in texts:
            plainly = [match.span() for pattern in prefilter._patterns for match in pattern.finditer(text)]
            assert [match.span() for match in prefilter.finditer(text)] == plainly


def test_a_pattern_that_cannot_be_relaxed_is_refused():
    with pytest.raises(ValueError, match="GROUPREF"):
        Prefilter(re.compile(r"(a)\1"))


def test_an_untested_python_runs_every_pattern(monkeypatch):
    monkeypatch.setattr("samplers.deidentify.prefilter._IS_ENABLED", False)
    patterns = [re.compile("a"), re.compile("b")]
    assert Prefilter(*patterns).candidates("c") == patterns
