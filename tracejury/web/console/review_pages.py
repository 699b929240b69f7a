"""The pages for problems, review, judges and datasets."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from ingest.model import SessionKey
from scorers.judges.calibration import MIN_AGREEMENT, MIN_KAPPA, MIN_LABELS
from tracejury.review.agreement import LEAST_LABELS, agreements
from tracejury.review.labels import person
from tracejury.review.problems import action_item
from tracejury.runtime.service import Service
from tracejury.store.cases import case_id, stored_cases
from tracejury.store.labels import LabelledItem, LabelRow
from tracejury.web.console.charts import trend_chart
from tracejury.web.console.render import render_view
from tracejury.web.console.session_pages import steps_worth_showing, subsets
from tracejury.web.parameters import Narrowed, Running, Viewed
from tracejury.web.reads.judges import read_judges
from tracejury.web.reads.review import (
    in_deployment,
    read_knowledge,
    read_problem,
    read_problems,
    read_queue,
    read_reviewed,
    reviewer_name,
)
from tracejury.web.reads.sessions import read_session
from tracejury.web.requests import Actor, typed_name

router = APIRouter()


@dataclass(slots=True, frozen=True)
class _JustLabelled:
    label: LabelRow
    rationale: str
    has_a_case: bool


@router.get("/problems")
def problem_list(request: Request, running: Running, period: Narrowed) -> Response:
    problems = read_problems(running, period)
    return render_view(
        request,
        "problems",
        period,
        problems=problems,
        knowledge=read_knowledge(running, period),
        **subsets(running, period),
    )


@router.get("/problems/{problem_id}")
def problem(request: Request, problem_id: str, running: Running, period: Narrowed) -> Response:
    found = read_problem(running, period, problem_id)
    cases = [case for case in stored_cases(running.store, period.service) if case.problem == found.id]
    profile = running.profile(period.service)
    return render_view(
        request,
        "problem",
        period,
        problem=found,
        trend=trend_chart(found),
        item=action_item(found, period, running.url),
        cases=[case for case in cases if case.source.environment == period.environment],
        is_judged=found.criterion in profile.judge.versions,
        has_judge=bool(profile.config.judge),
    )


@router.get("/review")
def review(
    request: Request,
    running: Running,
    period: Viewed,
    actor: Actor,
    second: bool = False,
    criterion: str = "",
    after: str = "",
    of: str = "",
) -> Response:
    """Show the next item to label, and the verdict on the one just labelled: session `after`, criterion `of`."""
    name, guest = typed_name(request, "reviewer"), typed_name(request, "guest")
    names = [reviewer_name(running, actor, given) for given in (name or guest, guest)]
    queue = read_queue(running, period, names, second, criterion)
    item = next(iter(queue.items), None)
    shown = read_session(running, actor, item.session_id, *period.deployment) if item else None
    just_labelled = LabelledItem(SessionKey(*period.deployment, after), of)
    profile = running.profile(period.service)
    return render_view(
        request,
        "review",
        period,
        queue=queue,
        item=item,
        session=shown,
        steps=steps_worth_showing(shown.steps) if shown else [],
        questions={item.name: item.question for item in profile.config.rubric if item.name in profile.versions},
        last=_just_labelled(running, actor, names, just_labelled) if after else None,
        name=name,
        second=second,
        criterion=criterion,
    )


def _just_labelled(running: Service, actor: str, names: list[str], item: LabelledItem) -> _JustLabelled | None:
    """Return this reviewer's label with its verdict, or None. A verdict is never shown before it is labelled."""
    key = item.session
    reviewed = read_reviewed(running, key.service).get(item)
    for label in reviewed.labels if reviewed else ():
        if person(label.reviewer) in map(person, names):
            verdicts = read_session(running, actor, key.id, key.service, key.environment).verdicts
            rationales = [verdict.rationale for verdict in verdicts if verdict.criterion == item.criterion]
            has_a_case = any(case.id == case_id(*item) for case in stored_cases(running.store, key.service))
            return _JustLabelled(label, next(iter(rationales), ""), has_a_case)
    return None


@router.get("/judges")
def judges(request: Request, running: Running, period: Viewed) -> Response:
    reviewed = in_deployment(read_reviewed(running, period.service), period.deployment)
    return render_view(
        request,
        "judges",
        period,
        judges=read_judges(running, period),
        bar={"labels": MIN_LABELS, "agreement": MIN_AGREEMENT, "kappa": MIN_KAPPA, "audited": LEAST_LABELS},
        condition=running.judge_condition(period.service),
        agreement=agreements(reviewed.values()),
    )


@router.get("/datasets")
def datasets(request: Request, running: Running, period: Viewed) -> Response:
    reviewed = read_reviewed(running, period.service).values()
    return render_view(
        request,
        "datasets",
        period,
        cases=stored_cases(running.store, period.service),
        labelled=sum(bool(found.agreed) and found.can_be_read_again for found in reviewed),
    )
