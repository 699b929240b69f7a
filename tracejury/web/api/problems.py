"""Routes for problems: failures grouped by cause."""

from typing import Any, Literal

from fastapi import APIRouter, HTTPException

from ingest.common.outbound import Unavailable
from ingest.model import SessionKey
from samplers.transcript import mask_or_withhold
from scorers.causes import module_names
from scorers.judges.endpoint import Rejected
from scorers.judges.judge import Judge
from tracejury.review.knowledge import Knowledge
from tracejury.review.problems import Problem, action_item
from tracejury.runtime.service import Service
from tracejury.store import objects
from tracejury.store.filters import Period
from tracejury.store.problems import ProblemState, Suggestion
from tracejury.store.sessions import find_transcripts
from tracejury.web.parameters import Narrowed, PostedBody, Running, Viewed
from tracejury.web.reads.review import read_knowledge, read_problem, read_problems

router = APIRouter(prefix="/api/problems", tags=["Problems"])


class NewState(PostedBody):
    state: Literal["open", "in_progress", "ignored"]


@router.get("")
def problems(running: Running, period: Narrowed) -> dict[str, list[Problem]]:
    """List problems, the largest first. An open one shows as `closed` once it has stopped, and reopens if it recurs."""
    return {"items": read_problems(running, period)}


@router.get("/documents")
def suspect_documents(running: Running, period: Narrowed) -> Knowledge:
    """List the retrieved documents whose sessions fail a criterion or a signal significantly more often than others."""
    return read_knowledge(running, period)


@router.get("/{problem_id}")
def problem(problem_id: str, running: Running, period: Narrowed) -> Problem:
    """Return one problem, with its trend and example sessions."""
    return read_problem(running, period, problem_id)


@router.get("/{problem_id}/action-item")
def as_action_item(problem_id: str, running: Running, period: Narrowed) -> dict[str, Any]:
    """Return a problem as the text of a ticket."""
    return action_item(read_problem(running, period, problem_id), period, running.url)


@router.post("/{problem_id}/state")
def set_state(problem_id: str, given: NewState, running: Running, period: Viewed) -> ProblemState:
    """Mark a problem as open, in progress or ignored."""
    return _update(running, period, read_problem(running, period, problem_id), state=given.state)


@router.post("/{problem_id}/suggest")
def suggest(problem_id: str, running: Running, period: Viewed) -> dict[str, Any]:
    """Ask the judge which module is at fault in an example session. The answer assigns no owner."""
    found = read_problem(running, period, problem_id)
    example = SessionKey(*period.deployment, next(iter(found.examples), ""))
    transcript = find_transcripts(running.store, [example.id], running.clock()).get(example)
    profile = running.profile(period.service)
    if not (profile.config.judge and transcript):
        raise HTTPException(409, "a suggestion needs a `judge` in the config, and an example with a transcript")

    questions = [item.question for item in profile.config.rubric if item.name == found.criterion]
    failure = f"it did not meet this criterion. {questions[0]}" if questions else f"{found.title}."
    judge = Judge(profile.config.judge, [])
    try:
        answer = judge.suggest_module(transcript.session(), failure, module_names(profile.config.modules))
    except (Unavailable, Rejected) as error:
        raise HTTPException(502, f"the judge cannot be asked: {error}") from None
    if not answer:
        raise HTTPException(502, "the judge named none of the modules")

    module, reason = answer
    noted = _update(running, period, found, suggestion=Suggestion(module=module))
    masked_reason = mask_or_withhold(profile.masker.get(), transcript.session_id, reason, transcript.fingerprints)
    return noted.model_dump() | {"suggestion": {"module": module, "reason": masked_reason}}


def _update(running: Service, period: Period, problem: Problem, **changes: Any) -> ProblemState:
    key = *period.deployment, problem.id
    earlier = objects.get(running.store, ProblemState, *key) or ProblemState(id=problem.id)
    noted = earlier.model_copy(update=changes)
    objects.put(running.store, noted, *key)
    return noted
