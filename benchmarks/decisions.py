"""Measures the release policy: on real changes of model, and on unchanged or slightly worse canaries."""

import itertools
from collections import Counter, defaultdict
from statistics import fmean

import numpy as np
from common import arguments, print_table, read_rows
from rollouts import (
    JUDGE,
    OUTCOME,
    Policy,
    endings,
    failures_of,
    is_promoted_by_the_deadline,
    judged_regression,
    minutes_to_promotion,
    unchanged_for_a_day,
)

parser = arguments(__doc__)
parser.add_argument("--runs", type=int, default=50, help="for each model or pair of models")
options = parser.parse_args()
chance = np.random.default_rng(0)

models = defaultdict(list)
for row in read_rows(options.data / "tau2-airline-six-models" / "conversations.jsonl.gz"):
    models[row["model"]].append(failures_of(row))
solved = {name: 1 - fmean(session["task_completed"] for session in sessions) for name, sessions in models.items()}
# Two models within five points of each other are neither an upgrade nor a downgrade.
upgrades = [(new, old) for new, old in itertools.permutations(models, 2) if solved[new] - solved[old] > 0.05]
downgrades = [(old, new) for new, old in upgrades]
mechanics_only = Policy({})
with_outcome = Policy(OUTCOME)


def mean_endings(policy, pairs):
    counts = Counter()
    for canary, baseline in pairs:
        counts.update(endings(chance, policy, models[canary], models[baseline]) for _ in range(options.runs))
    return [f"{counts[ending] / options.runs:.2f}" for ending in ("rollback", "held")]


def for_each_model(trial, policy):
    runs = itertools.product(models.values(), range(options.runs))
    return np.array([trial(chance, policy, sessions) for sessions, _ in runs])


print_table(
    [f"Of {len(upgrades)} pairs", "Upgrades rolled back", "held", "Downgrades rolled back", "held"],
    ["no outcomes", *mean_endings(mechanics_only, upgrades), *mean_endings(mechanics_only, downgrades)],
    ["with outcomes", *mean_endings(with_outcome, upgrades), *mean_endings(with_outcome, downgrades)],
)

rolled_back, held = for_each_model(unchanged_for_a_day, with_outcome).mean(axis=0)
minutes, judged = np.median(for_each_model(judged_regression, Policy(JUDGE)), axis=0)
promoted = for_each_model(is_promoted_by_the_deadline, with_outcome).mean()
waits = for_each_model(minutes_to_promotion, mechanics_only).reshape(len(models), -1)
medians = np.median(waits, axis=1)
print_table(
    ["", "Measured"],
    ["an unchanged canary, in a day: rolled back; held", f"{rolled_back:.1%}; {held:.1%}"],
    ["a judged 10→20%: median time; sessions judged", f"{minutes:.0f} min; {judged:.0f}"],
    ["20→30% on an outcome, promoted by a one-hour deadline", f"{promoted:.1%}"],
    ["an unchanged canary, promoted with no deadline: median", f"{np.median(waits):.0f} min"],
    ["the same, for the quickest and the slowest model", f"{medians.min():.0f} and {medians.max():.0f} min"],
)
