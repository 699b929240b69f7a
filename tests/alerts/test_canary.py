import numpy as np
import pytest

from alerts.stats.canary import evidence_worse
from alerts.stats.counts import Counts


def test_the_reference_value():
    def arm(sessions, failed):
        return Counts.of([0, 0], [sessions - failed[1], failed[1]], failed, probability=[0.05, 1], base_rate=0.05)

    assert evidence_worse(arm(1000, [10, 8]), arm(9000, [40, 70])).peak == pytest.approx(3.711880, abs=1e-6)


def test_minutes_with_an_empty_arm_say_nothing():
    assert evidence_worse(Counts.of([1], [50], [50]), Counts.of([2], [50], [0])).peak == 1


def test_a_decision_follows_the_running_maximum():
    evidence = evidence_worse(Counts.of([0, 1], [50, 50], [30, 0]), Counts.of([0, 1], [50, 50], [0, 50]))
    assert evidence.log_e[-1] < 0
    assert evidence.first_reached(100) == 0


@pytest.mark.parametrize("gap", ["unknown", "unresolved"])
def test_failures_hidden_in_the_baselines_gaps_do_not_convict_the_canary(gap):
    minutes = np.arange(200)
    canary = Counts.of(minutes, 10, 2)
    assert evidence_worse(canary, Counts.of(minutes, 10, 0)).peak > 1e6
    assert evidence_worse(canary, Counts.of(minutes, 10, 0, passed=8, **{gap: 2})).peak < 2


def test_gaps_that_both_arms_have_do_not_blind_the_test():
    minutes = np.arange(200)
    assert evidence_worse(Counts.of(minutes, 10, 2, unknown=4), Counts.of(minutes, 10, 1, unknown=4)).peak > 1e3
