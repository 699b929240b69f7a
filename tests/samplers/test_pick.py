import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samplers.config import SamplingConfig
from samplers.pick import Past, equal_split, pick
from samplers.risk import Risk


def run(sessions, per_minute=30, workers=1, **config):
    chance = random.Random(1)
    pasts = [Past(one_in=workers) for _ in range(workers)]
    sampling = SamplingConfig(**config)
    return [
        pick(risk, version, number * 60 / per_minute, chance.random(), pasts[number % workers], sampling)
        for number, (risk, version) in enumerate(sessions)
    ]


@given(st.dictionaries(st.text(max_size=2), st.integers(1, 10**5), min_size=1, max_size=5), st.floats(0.001, 1))
def test_an_equal_split_spends_the_budget_exactly(counts, budget):
    rates = equal_split(counts, budget)
    assert sum(rates[name] * counts[name] for name in counts) == pytest.approx(budget * sum(counts.values()))
    assert all(0 < rate <= 1 for rate in rates.values())


@pytest.mark.parametrize("workers", [1, 4])
def test_a_common_reason_picks_twenty_for_each_version_and_hour(workers):
    picks = run([(Risk(common=("error",)), "1")] * 3600, workers=workers)
    assert [n for n, chosen in enumerate(picks) if "error" in chosen.reasons] == [*range(20), *range(1800, 1820)]
    assert [n for n, chosen in enumerate(picks) if "new_version" in chosen.reasons] == list(range(20))
    assert {chosen.probability for chosen in picks[20:1800]} == {0.05}


def test_a_tool_is_new_once():
    picks = run([(Risk(), "1")] * 30 + [(Risk(tools=frozenset({"wipe"})), "1")] * 2)
    assert ["new_tool" in chosen.reasons for chosen in picks[-2:]] == [True, False]


def test_a_small_canary_gets_as_many_picks_as_its_baseline_for_the_same_bill():
    versions = ["canary" if n % 10 == 9 else "baseline" for n in range(40_000)]
    picks = run([(Risk(), version) for version in versions], quota=0)
    expected = Counter()
    for version, chosen in zip(versions, picks, strict=True):
        expected[version] += chosen.probability
    assert expected == pytest.approx({"canary": 1000, "baseline": 1000}, rel=0.02)
    assert (picks[-1].base_rate, picks[-2].base_rate) == (0.25, 0.028)


@pytest.mark.parametrize("workers", [1, 5])
def test_a_budget_lowers_the_odds_and_the_weights_still_add_up(workers):
    picks = run([(Risk(), "1"), (Risk(always=("p0:x",)), "1")] * 90_000, workers=workers, budget=200)
    for hour_start in range(0, len(picks), 1800):
        assert sum(chosen.picked for chosen in picks[hour_start : hour_start + 1800]) <= 203
    assert all(chosen.probability >= chosen.base_rate > 0 for chosen in picks)
    assert sum(1 / chosen.probability for chosen in picks if chosen.picked) == pytest.approx(len(picks), rel=0.15)
