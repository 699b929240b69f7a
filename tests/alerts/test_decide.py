"""The release policy, from evidence alone."""

from collections import Counter
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from alerts.config import MonitorConfig
from alerts.decide import decide
from alerts.evidence import GATING, Comparison, MetricRole, P0Failures, ReleaseEvidence, RunningDeadline, Side
from alerts.standards import MetricKind, standards_of

SEEN = Side(scored=200)
FAILING = Side(scored=200, rate=0.06)
PASSED = RunningDeadline("promote", length=3600, due=0, is_declared=True)
FAMILIES = {"outcome": "business", "criterion": "rule", "breakage": "group", "symptom": "group", "advisory": "judge"}
WORSE = {"worse": True, "leans": "worse"}
GROSS = WORSE | {"is_large": True}
BETTER = {"better": True, "leans": "better", "cleared": True}
LEANS = {"leans": "worse"}
CLEARED = {"cleared": True}


def metric(role, facts=None, **more):
    usual = {"metric": role, "family": FAMILIES.get(role, "rule"), "own": SEEN, "baseline": SEEN}
    return Comparison(**usual | (facts or {}) | more, role=role, gates=role in GATING, method="canary")


def outcome_of(*comparisons, **facts):
    ruling = decide(ReleaseEvidence(now=1, comparisons=comparisons, **facts))
    return f"held: {ruling.hold}" if ruling.hold else ruling.decision


@pytest.mark.parametrize(
    ("comparisons", "expected"),
    [
        ([metric("outcome", WORSE), metric("outcome", BETTER)], "rollback"),
        ([metric("breakage", GROSS), metric("outcome", BETTER)], "rollback"),
        ([metric("breakage", WORSE)], "held: mechanics"),
        ([metric("symptom", GROSS)], "rollback"),
        ([metric("symptom", WORSE)], "held: mechanics"),
        ([metric("symptom", GROSS), metric("outcome")], "held: mechanics"),
        ([metric("symptom", GROSS), metric("outcome", LEANS)], "rollback"),
        ([metric("symptom", GROSS), metric("outcome", own=Side(scored=3))], "rollback"),
        ([metric("symptom", GROSS), metric("outcome", BETTER)], "promote"),
        ([metric("symptom", GROSS), metric("advisory", BETTER)], "rollback"),
        (
            [metric("symptom", GROSS), metric("advisory", BETTER, family="business"), metric("breakage", CLEARED)],
            "promote",
        ),
        ([metric("criterion", WORSE), metric("outcome")], "rollback"),
        ([metric("criterion", WORSE), metric("outcome", BETTER)], "held: trade_off"),
        ([metric("criterion", WORSE), metric("outcome", leans="better")], "held: trade_off"),
        ([metric("criterion", WORSE), metric("outcome", own=Side(scored=20), baseline=FAILING)], "held: trade_off"),
        ([metric("criterion", WORSE), metric("outcome", own=FAILING, baseline=FAILING)], "rollback"),
        ([metric("symptom", GROSS), metric("outcome", own=Side(), coverage="pending")], "held: mechanics"),
        ([metric("symptom", GROSS), metric("outcome", own=Side(), coverage="gap")], "rollback"),
        ([metric("criterion", WORSE, is_p0=True), metric("outcome", BETTER)], "rollback"),
        ([metric("outcome", WORSE, family="judge"), metric("outcome", BETTER)], "held: trade_off"),
        ([metric("outcome", WORSE, family="judge"), metric("outcome", BETTER, family="judge")], "rollback"),
        ([metric("advisory", WORSE), metric("breakage", CLEARED)], "held: advisory"),
        ([metric("watched", GROSS), metric("member", GROSS), metric("breakage", CLEARED)], "promote"),
    ],
)
@pytest.mark.parametrize("deadline", [None, PASSED])
def test_what_a_proven_difference_leads_to_with_or_without_a_deadline(comparisons, expected, deadline):
    assert outcome_of(*comparisons, deadline=deadline) == expected


@pytest.mark.parametrize(
    ("facts", "before", "after"),
    [
        ({}, "wait", "promote"),
        (LEANS, "wait", "held: leans_worse"),
        (LEANS | CLEARED, "wait", "held: leans_worse"),
        ({"coverage": "gap"}, "wait", "held: gap"),
        ({"coverage": "pending"}, "wait", "promote"),
        ({"coverage": "not_applicable"}, "promote", "promote"),
    ],
)
def test_what_a_deadline_promotes(facts, before, after):
    comparisons = metric("outcome", facts), metric("breakage", CLEARED)
    assert (outcome_of(*comparisons), outcome_of(*comparisons, deadline=PASSED)) == (before, after)


def test_a_lean_at_the_deadline_holds_until_it_is_cleared():
    held = {"deadline": PASSED, "standing_hold": "leans_worse"}
    assert outcome_of(metric("outcome"), **held) == "held: leans_worse"
    assert outcome_of(metric("outcome", CLEARED), **held) == "promote"
    assert decide(ReleaseEvidence(now=1, **held)).hold == "leans_worse"


def test_a_hold_takes_back_a_promotion_unless_a_person_made_it():
    assert outcome_of(metric("symptom", WORSE), standing="promote") == "held: mechanics"
    assert outcome_of(metric("symptom", WORSE), standing="promote", promoted_by_hand=True) == "promote"


@pytest.mark.parametrize(
    ("checked", "failures", "expected"),
    [(0, 0, "held: unproven_p0"), (199, 0, "held: unproven_p0"), (200, 0, "rollback"), (200, 1, "promote")],
)
def test_a_p0_failure_needs_a_clean_baseline(checked, failures, expected):
    p0 = P0Failures("it", "v", failures=1, first_failed_at=0, baseline_checked=checked, baseline_failures=failures)
    assert outcome_of(metric("criterion"), p0_failures=[p0], deadline=PASSED) == expected


@given(st.lists(st.sampled_from(get_args(MetricRole)), min_size=1, max_size=12))
def test_all_chances_of_a_false_rollback_add_up_to_alpha_and_outcomes_get_most(roles):
    standards = standards_of([MetricKind(role, role == "outcome") for role in roles], MonitorConfig())
    chances = Counter()
    for role, standard in zip(roles, standards, strict=True):
        if role in GATING:
            chances[role] += 1 / standard.threshold
    assert not chances or chances.total() == pytest.approx(0.05)
    assert "outcome" not in roles or chances["outcome"] > 0.025


@pytest.mark.parametrize(
    ("comparisons", "expected"),
    [
        ([metric("complaint", GROSS, family="experience")], "held: complaints"),
        ([metric("complaint", WORSE, family="experience")], "promote"),
        ([metric("complaint", GROSS, family="experience"), metric("outcome", BETTER)], "promote"),
        ([metric("transfer", GROSS, family="experience")], "held: complaints"),
        ([metric("transfer", WORSE, family="experience")], "promote"),
        ([metric("transfer", GROSS, family="experience"), metric("outcome", CLEARED)], "promote"),
        ([metric("missing", WORSE, family="experience"), metric("outcome", BETTER)], "held: missing"),
        ([metric("outcome", may_be_gross=True)], "held: too_few"),
    ],
)
def test_what_can_only_hold_a_release_at_its_deadline(comparisons, expected):
    assert outcome_of(metric("breakage", CLEARED), *comparisons, deadline=PASSED) == expected
