"""Problems, suspect documents and the review queue."""

import functools
from dataclasses import dataclass, replace

from fastapi import HTTPException

from scorers.judges.calibration import MIN_LABELS
from tracejury.monitor.metrics import calibrations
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
    reviewed = in_deployment(read_reviewed(running, period.service), period.deployment)
    reviewed = {item: found for item, found in reviewed.items() if criterion in ("", item.criterion)}
    profile = running.profile(period.service)
    versions = {name: version for name, version in profile.versions.items() if criterion in ("", name)}
    if second_opinions:
        waiting = awaiting_second_opinion(names, reviewed, period)
    else:
        queued = queued_items(running.store, profile.config, versions, period, running.clock())
        waiting = [QueueItem(one.session_id, one.criterion, one.source) for one in unlabelled(queued, reviewed, period)]
    labelled = sum(not found.is_outgrown for found in reviewed.values())
    measured = {key: found.labels for key, found in calibrations(running.store).items()}
    judges = (key for key in profile.judge.versions.items() if key[0] in versions)
    needed = {key[0]: max(0, MIN_LABELS - measured.get(key, 0)) for key in judges}
    return ReviewQueue(waiting, labelled, needed, agreements(reviewed.values()))


def read_problems(running: Service, period: Period) -> list[Problem]:
    return find_problems(running.store, running.profile(period.service).config, running.scorers(period.service), period)


def read_knowledge(running: Service, period: Period) -> Knowledge:
    signals = running.scorers(period.service).signals
    versions = running.profile(period.service).versions
    return suspect_documents(functools.partial(document_cells, running.store, period, versions, signals), versions)


def read_problem(running: Service, period: Period, problem_id: str) -> Problem:
    """Return a problem, searching all history if need be so that links stay valid. Raise a 404 if there is none."""
    for searched in (period, replace(period, since=0)):
        for problem in read_problems(running, searched):
            if problem.id == problem_id:
                return problem
    raise HTTPException(404, "no such problem")
