"""A simulated audit with known truth. The queue's order and the estimator are the real ones, without a store."""

import itertools
from statistics import fmean

from alerts.stats.rates import wilson
from tracejury.review.agreement import Audited, corrected_by_audit
from tracejury.review.labels import Reviewed
from tracejury.review.queue import _audit_in_order, unlabelled
from tracejury.store.filters import Period
from tracejury.store.labels import LabelRow
from tracejury.store.review_queue import ReviewCandidate

PERIOD = Period("shop", "production", 0, 1)


def simulated_audit(chance, rounds, labels, cases=0):
    """Return the last judge's corrected rate, and the true one.

    A round has new sessions, their failure rate, and a judge, which is a recall and a false alarm rate. After each, a
    reviewer gives up to `labels` labels from the queue. Before the first, `cases` true failures that the judge found
    are labelled from their sessions' pages.
    """
    truth, verdicts, reviewed = {}, {}, {}  # By lot.
    clock = itertools.count()

    def give(lot, source, judge):
        answer, said = "fail" if truth[lot] else "pass", verdicts[lot][judge]
        row = LabelRow(*PERIOD.deployment, str(lot), "c", "", answer, "", source, "1", judge, said, 0, 0, 1, [], 0)
        row.drawn_at = next(clock)
        reviewed[row.item] = Reviewed([row], said, verdicts[lot], 1)

    for sessions, rate, (recall, false_alarms) in rounds:
        judge = f"{recall} {false_alarms}"
        truth |= {chance.random(): chance.random() < rate for _ in range(sessions)}
        for lot, is_bad in truth.items():
            said = "fail" if chance.random() < (recall if is_bad else false_alarms) else "pass"
            verdicts.setdefault(lot, {}).setdefault(judge, said)
        if not reviewed:
            for lot in [lot for lot in truth if truth[lot] and verdicts[lot][judge] == "fail"][:cases]:
                give(lot, "manual", judge)
        queue = [ReviewCandidate(str(lot), "c", "1", verdicts[lot][judge], "audit") for lot in sorted(truth)]
        for item in unlabelled(_audit_in_order(queue), reviewed, PERIOD)[:labels]:
            give(float(item.session_id), "audit", judge)
    audited = [
        Audited(Reviewed(item.labels, item.verdicts[judge], item.verdicts, 1), float(item.first.session_id))
        for item in reviewed.values()
    ]
    judged = wilson(sum(own[judge] == "fail" for own in verdicts.values()), len(truth))
    return corrected_by_audit(judged, audited).rate, fmean(truth.values())
