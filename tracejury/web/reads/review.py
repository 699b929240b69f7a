"""Problems, suspect documents and the review queue."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fastapi import HTTPException

from scorers.config import Criterion
from scorers.judges.calibration import MIN_LABELS
from tracejury.review.agreement import Agreement, agreements
from tracejury.review.knowledge import Knowledge, suspect_documents
from tracejury.review.labels import ReviewedItems, reviewed_items
from tracejury.review.problems import Problem, find_problems
from tracejury.review.queue import QueueItem, awaiting_second_opinion, queued_items, unlabelled
from tracejury.runtime.service import Service
from tracejury.store.filters import DeploymentKey, Period
from tracejury.store.knowledge import document_cells


@dataclass(slots=True, frozen=True)
class ReviewQueue:
    items: list[QueueItem]
    labelled: int
    needed: dict[str, int]  # Labels that each judge still needs for calibration, counted over all services.
    agreement: list[Agreement]


def reviewer_name(running: Service, actor: str, given: str) -> str:
    """Return a reviewer's identity: the token's name, and the typed name that tells apart those who share it."""
    name = given.strip()
    if not name:
        return actor
    return f"{actor}/{name}" if running.config.access.tokens else name


def read_reviewed(running: Service, service: str) -> ReviewedItems:
    return reviewed_items(
        running.store, running.config, lambda name: running.profile(name).versions, service, running.clock()
    )


def in_deployment(reviewed: ReviewedItems, deployment: DeploymentKey) -> ReviewedItems:
    return {item: found for item, found in reviewed.items() if item.session[:2] == deployment}


def read_queue(
    running: Service, period: Period, names: list[str], second_opinions: bool, criterion: str
) -> ReviewQueue:
    """Return the review queue. `names` are the identities that this reviewer has labelled under."""
    everywhere = {
        item: found for item, found in read_reviewed(running, "").items() if criterion in ("", item.criterion)
    }
    reviewed = in_deployment(everywhere, period.deployment)
    profile = running.profile(period.service)
    versions = {name: version for name, version in profile.versions.items() if criterion in ("", name)}
    if second_opinions:
        waiting = awaiting_second_opinion(names, reviewed, period)
    else:
        waiting = unlabelled(
            queued_items(running.store, profile.config, versions, period, running.clock()), reviewed, period
        )
    labelled = sum(not found.is_outgrown for found in reviewed.values())
    needed = {
        name: count for name, count in _labels_needed(profile.config.rubric, everywhere).items() if name in versions
    }
    return ReviewQueue(waiting, labelled, needed, agreements(reviewed.values()))


def _labels_needed(rubric: Sequence[Criterion], reviewed: ReviewedItems) -> dict[str, int]:
    usable = Counter(item.criterion for item, found in reviewed.items() if found.agreed and found.can_be_read_again)
    needed = {}
    for criterion in rubric:
        if criterion.judge:
            # Examples that `tune` put into the prompt cannot also measure the judge.
            used_up = min(usable[criterion.name], len(criterion.judge.trained_on.split()))
            needed[criterion.name] = max(0, MIN_LABELS + used_up - usable[criterion.name])
    return needed


def read_problems(running: Service, period: Period) -> list[Problem]:
    return find_problems(running.store, running.profile(period.service).config, running.scorers(period.service), period)


def read_knowledge(running: Service, period: Period) -> Knowledge:
    signals = running.scorers(period.service).signals
    return suspect_documents(document_cells(running.store, period, running.profile(period.service).versions, signals))


def read_problem(running: Service, period: Period, problem_id: str) -> Problem:
    """Return a problem, searching all history if need be so that links stay valid. Raise a 404 if there is none."""
    for searched in (period, replace(period, since=0)):
        for problem in read_problems(running, searched):
            if problem.id == problem_id:
                return problem
    raise HTTPException(404, "no such problem")
