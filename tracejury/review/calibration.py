"""Calibration of the judges against the review queue's labels, from verdicts that are already stored."""

from collections import defaultdict

from ingest.model import Step
from samplers.names import without_hashes
from scorers.judges.calibration import Calibration, Trial, calibrate
from scorers.versions import fingerprint
from tracejury.profiles import Profiles
from tracejury.review.export import labelled_sessions
from tracejury.review.labels import ReviewedItems, reviewed_items
from tracejury.store import objects
from tracejury.store.connection import Store

_FROM_REVIEW = "review"  # Last part of the key, which keeps these apart from the results of `tracejury calibrate`.


def content_hash(steps: list[Step]) -> str:
    """Return a hash of a conversation's text, which is the same in the store, in an export and under any id."""
    return fingerprint(*(without_hashes(step.text) for step in steps if step.text and step.kind != "system"))[:8]


def calibrate_from_review(store: Store, profiles: Profiles, now: float) -> None:
    """Store each current judge's calibration, if the labels or the verdicts have changed it."""
    reviewed = reviewed_items(store, profiles.config, lambda service: profiles.of(service).versions, "", now)
    trials = _trials(store, profiles, reviewed, now)
    for key in {item for profile in profiles.all for item in profile.judge.versions.items()}:
        stored = objects.get(store, Calibration, *key, _FROM_REVIEW)
        if (stored or trials[key]) and (result := calibrate(*key, trials[key])) != stored:
            objects.put(store, result, *key, _FROM_REVIEW)


def _trials(
    store: Store, profiles: Profiles, reviewed: ReviewedItems, now: float
) -> dict[tuple[str, str], list[Trial]]:
    """Return the trials by criterion and scorer version.

    Two kinds of label cannot measure a judge: examples that `tune` put into its prompt, and labels given outside the
    queue, whose sessions people chose after seeing the verdict.
    """
    trials = defaultdict(list)
    for item, found in reviewed.items():
        profile = profiles.of(item.session.service)
        criterion = profile.judge.criteria.get(item.criterion)
        if not (criterion and criterion.judge and found.agreed and found.verdict) or found.is_hand_picked:
            continue
        if trained_on := criterion.judge.trained_on.split():
            read = labelled_sessions(store, {item: found}, now)
            if not read or content_hash(read[0].transcript.read_steps()) in trained_on:
                continue
        trial = Trial(item.session.id, found.agreed, found.verdict)
        trials[item.criterion, profile.versions[item.criterion]].append(trial)
    return trials
