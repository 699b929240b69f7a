import numpy as np
import pytest

from alerts.stats.baseline import choose_baseline, cutover, is_quiet, last_return, release_order
from alerts.stats.counts import Counts


def serves(first, last, sessions_a_minute=20):
    return Counts.of(np.arange(first, last + 1), sessions_a_minute, 0)


def order_of(traffic):
    return release_order(traffic, {version: counts.first * 60 for version, counts in traffic.items()})


def baseline_of_new(traffic, promoted=None, rolled_back=()):
    return choose_baseline("new", list(traffic), traffic, promoted or {}, rolled_back)


def test_versions_are_in_the_order_in_which_they_were_first_seen():
    assert order_of({"1.0": serves(5, 60, 100), "2.0": serves(0, 60, 1)}) == ["2.0", "1.0"]


@pytest.mark.parametrize(
    "paces_oldest_first",
    [
        pytest.param({"2.0": 90, "1.0": 10}, id="much more traffic"),
        pytest.param({"v1.9": 10, "v1.10-rc1": 20}, id="the lower number"),
        pytest.param({"stable": 10, "canary": 20}, id="the name"),
        pytest.param({"green": 20, "blue": 10}, id="more traffic"),
    ],
)
def test_the_order_is_guessed_where_the_traces_begin_in_mid_rollout(paces_oldest_first):
    traffic = {version: serves(0, 60, pace) for version, pace in paces_oldest_first.items()}
    assert order_of(traffic) == list(paces_oldest_first)


def test_stragglers_do_not_put_off_a_cutover():
    older = Counts.join([serves(0, 119), serves(150, 150, 1)])
    assert cutover(serves(100, 200), older) == 120


def test_the_first_version_has_no_baseline():
    assert baseline_of_new({"new": serves(0, 60), "newer": serves(30, 60)}) is None


@pytest.mark.parametrize(
    ("promoted", "rolled_back", "baseline"),
    [
        pytest.param({}, [], "a", id="the earliest"),
        pytest.param({"a": 1, "b": 2}, [], "b", id="the last promoted"),
        pytest.param({}, ["a"], "b", id="not a rolled-back one"),
        pytest.param({}, ["a", "b"], "b", id="a rolled-back one if no other serves"),
    ],
)
def test_the_baseline_among_versions_that_still_serve(promoted, rolled_back, baseline):
    traffic = {"a": serves(0, 200), "b": serves(50, 200), "new": serves(100, 200)}
    assert baseline_of_new(traffic, promoted, rolled_back) == baseline


def test_a_version_with_under_a_twentieth_of_the_traffic_no_longer_serves():
    traffic = {"a": serves(0, 200, 2), "b": serves(50, 200, 100), "new": serves(100, 200, 10)}
    assert baseline_of_new(traffic, promoted={"a": 1}) == "b"


@pytest.mark.parametrize("last_minute", [90, 130], ids=["all at once", "rolling"])
def test_with_nothing_beside_it_the_baseline_is_the_version_that_was_replaced(last_minute):
    traffic = {"a": serves(0, 49), "b": serves(50, last_minute), "new": serves(100, 300)}
    assert baseline_of_new(traffic) == "b"


@pytest.mark.parametrize(
    ("own", "rest", "quiet"),
    [
        pytest.param(serves(0, 60), serves(0, 75), True, id="the rest went on"),
        pytest.param(serves(0, 60), serves(0, 74), False, id="too soon to say"),
        pytest.param(serves(0, 60), serves(0, 60), False, id="everything stopped"),
        pytest.param(Counts.of([0, 60], 1, 0), serves(0, 120), False, id="it always had few sessions"),
    ],
)
def test_a_version_is_quiet_once_it_has_missed_many_sessions(own, rest, quiet):
    assert is_quiet(own, rest) == quiet


def test_the_last_return_after_a_given_minute_is_found():
    own = Counts.join([serves(0, 60), serves(200, 260), serves(400, 460)])
    assert last_return(own, serves(0, 460), after=0) == 400
    assert last_return(own, serves(0, 460), after=400) is None


@pytest.mark.parametrize(("sessions", "returned"), [(4, None), (5, 200)])
def test_a_return_takes_five_sessions_in_an_hour(sessions, returned):
    own = Counts.join([serves(0, 60), serves(200, 200, sessions)])
    assert last_return(own, serves(0, 300), after=0) == returned


def test_a_pause_of_all_traffic_is_no_return():
    traffic = Counts.join([serves(0, 60), serves(200, 260)])
    assert last_return(traffic, traffic, after=0) is None
