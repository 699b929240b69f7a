"""A quick run of the simulation in benchmarks/, with room for the noise of so few runs."""

import pytest
from scipy.stats import binom

from benchmarks.simulation import CHECKS

RUNS = 100


def percentage_by_chance(quantile, runs, true_percentage):
    """Returns a quantile of the percentage that so many runs would measure."""
    share = min(max(true_percentage, 0), 100) / 100
    return 100 * binom.ppf(quantile, runs, share) / runs


@pytest.mark.parametrize("check", [c for c in CHECKS if c.unit != "min"], ids=lambda check: check.name)
def test_the_limit_is_met(check):
    runs = 20 if "30 days" in check.name else RUNS
    if check.unit == "%":
        low = percentage_by_chance(0.01, runs, check.at_least)
        high = percentage_by_chance(0.99, runs, check.at_most)
    else:
        low = check.at_least
        high = check.at_most * 1.15
    assert low <= check.run(runs) <= high
