"""Regression cases: confirmed failures, in a form that `simulate` can replay."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from ingest.chat_format import to_messages
from ingest.model import Step
from scorers.causes import Cause, module_of
from scorers.config import Criterion
from scorers.rules.tools import is_error_text
from tracejury.config import Config
from tracejury.review.verdicts import ShownRuleVerdict, ShownVerdict
from tracejury.store.cases import BorrowedResult, Case, CaseCause, CaseSource, case_id, results_near, stored_cases
from tracejury.store.connection import Store
from tracejury.store.sessions import SessionRow, find_transcripts


class NotACase(Exception):
    """The session cannot become a regression case, for the reason in the message."""


@dataclass(slots=True, frozen=True)
class Confirmation:
    """A reviewer's input when making a case, with its texts already masked."""

    reviewer: str
    suite: Literal["regression", "capability"]
    expected: str
    cause: str


def make_case(
    store: Store,
    config: Config,
    session: SessionRow,
    criterion: Criterion,
    verdict: ShownVerdict | None,
    confirmation: Confirmation,
    now: float,
) -> Case:
    """Build a regression case. Raise NotACase if the session cannot be replayed, or its problem already has one."""
    transcript = find_transcripts(store, [session.id], now).get(session.key)
    if transcript is None:
        raise NotACase("the session has no de-identified transcript")
    steps = transcript.read_steps()
    if not any(step.kind == "user" for step in steps) or not all(map(_is_whole, steps)):
        raise NotACase("its transcript is not whole: some text was cut, withheld or never captured")
    cause = _cause(criterion, verdict, steps, confirmation.cause.strip())
    for other in stored_cases(store, session.service):
        is_same_problem = other.source.environment == session.environment and other.problem == cause.id
        # A judge's failures all have one cause, however much they differ.
        if criterion.rule and is_same_problem and other.source.id != session.id:
            raise NotACase(f"this problem already has a case, {other.id}; withdraw that to make another")

    module, _ = module_of(cause, config.modules, config.rubric)
    return Case(
        id=case_id(session.key, criterion.name),
        suite=confirmation.suite,
        date=datetime.fromtimestamp(now, UTC).date().isoformat(),
        expected=confirmation.expected.strip() or criterion.question,
        cause=CaseCause(**cause._asdict(), module=module, note=confirmation.cause),
        source=CaseSource(
            **session.key._asdict(),
            version=session.version,
            started_at=session.started_at,
            confirmed_by=confirmation.reviewer,
        ),
        criteria=[_as_written(criterion)],
        attributes=transcript.attributes,
        messages=to_messages(steps),
    )


def _is_whole(step: Step) -> bool:
    needs_no_text = bool(step.requests or step.error or step.internal)
    return not step.cut and (step.text is not None or needs_no_text)


def _cause(criterion: Criterion, verdict: ShownVerdict | None, steps: list[Step], given: str) -> Cause:
    if not given and not (verdict and verdict.status == "fail"):
        raise NotACase("its scorer did not fail it, so give the `cause`")
    if verdict is None:
        return Cause(criterion.name, given, "")
    actor = next((step.actor for step in steps if step.id == verdict.step), "")
    return Cause(
        criterion.name, verdict.code or given, verdict.subject if isinstance(verdict, ShownRuleVerdict) else actor
    )


def _as_written(criterion: Criterion) -> str | dict[str, Any]:
    if criterion.rule and criterion.rule.python:
        return criterion.name  # Code is named in the config, and never travels in a file of cases.
    return criterion.model_dump(mode="json", by_alias=True, exclude_unset=True)


def borrowed_fixtures(store: Store, case: Case) -> list[BorrowedResult]:
    """Return fallback tool results for a case, since a fixed agent may make calls that the failing one did not.

    Each tool gets its nearest successful result from other sessions, or `{}` if it has none.
    """
    by_tool: dict[str, BorrowedResult] = {}
    for found in results_near(store, case.source):
        if not is_error_text(found.result):
            by_tool.setdefault(found.tool, found)
    for message in case.messages:
        for call in message.get("tool_calls") or ():
            name = call["function"]["name"]
            by_tool.setdefault(name, BorrowedResult(name, "{}", borrowed_from=""))
    return list(by_tool.values())
