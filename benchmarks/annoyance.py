"""Measures the derived signals against labels, and with --write fits the weights of `scorers/annoyance.py`."""

import re
from collections import Counter

import numpy as np
from common import ROOT, arguments, print_table, read_rows
from scipy import optimize, sparse, special

from scorers.annoyance import INTERCEPT, features_of, scale_of, score
from scorers.signals import derive_signals, has_complaint_phrase
from tests.support.traffic import session_of

PENALTY = 100
FOLDS = 6
FALSE_ALARMS = 0.022  # The phrases add half a point.
FITTED_TAU = ("tau-retail-two-versions", "tau-airline-gpt4o")
UNSEEN_TAU = "tau2-airline-six-models"


def said(row):
    return [m["content"] for m in row["messages"] if m["role"] == "user" and isinstance(m.get("content"), str)]


def has_phrase(row):
    return has_complaint_phrase("\n".join(said(row)).replace("’", "'").lower().encode())


def fit(labelled, calm):
    """The tau users are simulated, insistent and seldom annoyed, so they count as calm."""
    everywhere = Counter(feature for features, _ in labelled for feature in features)
    annoyed = Counter(feature for features, label in labelled if label for feature in features)
    in_tau = Counter(feature for features in calm for feature in features)
    kept = [name for name in sorted(everywhere) if annoyed[name] >= 2 or everywhere[name] >= 40 or in_tau[name] >= 20]
    column = {name: number for number, name in enumerate(name for name in kept if names.isdisjoint(name.split()))}
    rows = [features for features, _ in labelled] + calm
    cells = [(scale_of(row), n, column[name]) for n, row in enumerate(rows) for name in row & column.keys()]
    values, *places = zip(*cells, strict=True)
    matrix = sparse.csr_matrix((values, places), shape=(len(rows), len(column)))
    labels = np.array([label for _, label in labelled] + [False] * len(calm))
    shares = np.r_[np.where(labels[: len(labelled)], 5, 1), np.full(len(calm), 2)]

    def loss(weights):
        odds = matrix @ weights[1:] + weights[0]
        errors = shares * (special.expit(odds) - labels)
        value = shares @ (np.logaddexp(0, odds) - labels * odds) + PENALTY / 2 * weights[1:] @ weights[1:]
        return value, np.r_[errors.sum(), matrix.T @ errors + PENALTY * weights[1:]]

    weights = optimize.minimize(loss, np.zeros(len(column) + 1), jac=True, method="L-BFGS-B").x
    return {name: weight for name, weight in zip([INTERCEPT, *column], weights, strict=True) if abs(weight) >= 0.005}


parser = arguments(__doc__)
parser.add_argument("--write", action="store_true")
options = parser.parse_args()
star, *taus = (
    read_rows(options.data / name / "conversations.jsonl.gz") for name in ("star-dialogues", *FITTED_TAU, UNSEEN_TAU)
)
star = [row for row in star if any(message["role"] == "assistant" for message in row["messages"])]
# Nobody's name may count as annoyance.
names = {word.lower() for row in star for word in re.findall(r"\b[A-Z][a-z]+", str(row["personal"]))} - {"i", "the"}
labelled = [(features_of(said(row)), bool(row["annoyed"])) for row in star]
calm = [features_of(said(row)) for rows in taus[:-1] for row in rows]
is_annoyed = np.array([label for _, label in labelled])
fold = np.unique([min(row["tasks"], default="") for row in star], return_inverse=True)[1] % FOLDS
scores = np.zeros(len(star))
for number in range(FOLDS):  # Each dialogue is scored by weights that never saw its task.
    weights = fit([item for item, own in zip(labelled, fold, strict=True) if own != number], calm)
    scores[fold == number] = [score(labelled[index][0], weights) for index in np.flatnonzero(fold == number)]
threshold = np.quantile(scores[~is_annoyed], 1 - FALSE_ALARMS)
weights = fit(labelled, calm)
weights[INTERCEPT] -= threshold
if options.write:
    lines = [f"{name}\t{weight:.3f}\n" for name, weight in weights.items()]
    (ROOT / "scorers" / "annoyance.tsv").write_text("".join(lines), encoding="utf-8")

phrases = np.array(list(map(has_phrase, star)))
signals = [derive_signals(session_of(row["messages"])) for row in star]
found = {"`complaint`, on unseen tasks": phrases | (scores > threshold), "its phrases alone": phrases}
found |= {
    f"`{name}`": np.array([bool(row.get(name)) for row in signals]) for name in ("repeated_question", "asks_for_human")
}
print_table(
    ["STAR", "Of the annoyed", "Of the others"],
    *([name, f"{hits[is_annoyed].mean():.1%}", f"{hits[~is_annoyed].mean():.1%}"] for name, hits in found.items()),
)
table = []
for name, rows in zip((*FITTED_TAU, UNSEEN_TAU), taus, strict=True):
    with_model = [has_phrase(row) or score(features_of(said(row)), weights) > 0 for row in rows]
    # A handoff is read from the text alone, and set against the call of the tool that made it.
    handed = [row for row in rows if "transfer_to_human_agents" in str(row["messages"][1:])]
    by_text = [[m for m in row["messages"] if m["role"] != "tool" and m.get("content")] for row in handed]
    heard = [derive_signals(session_of([m | {"tool_calls": None} for m in text])).get("handoff", 0) for text in by_text]
    shares = np.mean(list(map(has_phrase, rows))), np.mean(with_model), np.mean(heard)
    table.append([name, *(f"{share:.1%}" for share in shares)])
print_table(["", "`complaint`: phrases", "With the model", "`handoff`, from text alone"], *table)
