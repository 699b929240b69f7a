"""A simulated audit with known truth. The queue's order and the estimator are the real ones, without a store."""

from collections import Counter

from alerts.stats.rates import wilson
from tracejury.review.agreement import Audited, corrected_by_audit
from tracejury.review.labels import Reviewed
from tracejury.review.queue import _audit_in_order, unlabelled
from tracejury.store.filters import Period
from tracejury.store.labels import LabelRow
from tracejury.store.review_queue import ReviewCandidate

PERIOD = Period("shop", "production", 0, 1)


def simulated_audit(chance, judges, labels, cases=0, sessions=1500, true_rate=0.25):
    """Return the last judge's corrected rate, and the true one.

    Each of the `judges` is a recall and a false alarm rate. Under each, a reviewer gives up to `labels` labels from the
    queue. Before that, `cases` true failures that the first judge found are labelled from their sessions' pages.
    """
    truth = [chance.random() < true_rate for _ in range(sessions)]  # A session's number is its place in the audit.
    verdicts = [{} for _ in truth]
    reviewed = {}

    def give(number, source, judge):
        answer = "fail" if truth[number] else "pass"
        said = verdicts[number][judge]
        row = LabelRow(*PERIOD.deployment, str(number), "c", "one", answer, "", source, "1", judge, said, 0, 0, 1, [])
        reviewed[row.item] = Reviewed([row], said, verdicts[number], 1)

    for judge, (recall, false_alarms) in ((str(place), rates) for place, rates in enumerate(judges)):
        for is_bad, own in zip(truth, verdicts, strict=True):
            own[judge] = "fail" if chance.random() < (recall if is_bad else false_alarms) else "pass"
        if not reviewed:
            found = [number for number, is_bad in enumerate(truth) if is_bad and verdicts[number][judge] == "fail"]
            for number in chance.sample(found, min(cases, len(found))):
                give(number, "manual", judge)
        queue = [ReviewCandidate(str(number), "c", "1", own[judge], "audit") for number, own in enumerate(verdicts)]
        for item in unlabelled(_audit_in_order(queue), reviewed, PERIOD)[:labels]:
            give(int(item.session_id), "audit", judge)
    audited = [
        Audited(Reviewed(item.labels, item.verdicts[judge], item.verdicts, 1), int(item.first.session_id))
        for item in reviewed.values()
        if item.drawn
    ]
    populations = Counter(stratum for own in verdicts for stratum in own.items())
    return corrected_by_audit(wilson(populations[judge, "fail"], sessions), audited, populations).rate, true_rate
