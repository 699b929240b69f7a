"""Gives problems, and what waits for a reviewer."""

from dataclasses import dataclass

from fastapi import HTTPException

from tracejury.review.labels import Agreement, agreements
from tracejury.review.problems import Problem, find_problems
from tracejury.review.queue import QueueItem, awaiting_second_opinion, queued_items, unlabelled
from tracejury.runtime.service import Service
from tracejury.store.conditions import Period
from tracejury.store.labels import labels_by_item


@dataclass(slots=True, frozen=True)
class ReviewQueue:
    items: list[QueueItem]
    labelled: int
    agreement: list[Agreement]


def reviewer_name(running: Service, actor: str, given: str) -> str:
    """Returns the token's name, followed by the name that tells apart those who share it."""
    name = given.strip()
    if not name:
        return actor
    return f"{actor}/{name}" if running.config.access.tokens else name


def read_queue(running: Service, period: Period, reviewer: str, second_opinions: bool) -> ReviewQueue:
    labels = labels_by_item(running.store, period.service)
    if second_opinions:
        waiting = awaiting_second_opinion(reviewer, labels, period)
    else:
        queued = queued_items(running.store, running.config, running.scorer_versions, period, running.clock())
        waiting = unlabelled(queued, labels, period)
    return ReviewQueue(waiting, len(labels), agreements(labels))


def read_problems(running: Service, period: Period) -> list[Problem]:
    return find_problems(running.store, running.config, running.scorer_versions, period)


def read_problem(running: Service, period: Period, problem_id: str) -> Problem:
    for problem in read_problems(running, period):
        if problem.id == problem_id:
            return problem
    raise HTTPException(404, "no such problem in this period")
