"""Routes for the review queue, labels, regression cases and exports."""

import io
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field

from ingest.model import Step
from samplers.transcript import mask_or_withhold
from scorers.config import Criterion
from scorers.versions import label_version
from tracejury.review.cases import Confirmation, NotACase, make_case
from tracejury.review.export import COLUMNS, ExportFormat, ExportKind, exported, write_export
from tracejury.review.labels import person
from tracejury.review.verdicts import ShownVerdict, current_verdict
from tracejury.runtime.service import Service
from tracejury.store.cases import Case, case_id, delete_case, stored_cases, write_case
from tracejury.store.labels import LabelledItem, LabelRow, delete_fail_labels, stored_labels, write_label
from tracejury.store.sessions import SessionRow, find_fingerprints, find_transcripts
from tracejury.web.access import Caller
from tracejury.web.parameters import PostedBody, Running, Viewed
from tracejury.web.reads.review import ReviewQueue, read_queue, read_reviewed, reviewer_name
from tracejury.web.reads.sessions import one_session
from tracejury.web.requests import Actor, Calling, Guest

router = APIRouter(prefix="/api", tags=["Review"])


class OfASession(PostedBody):
    session_id: str
    criterion: str
    service: str | None = None
    environment: str | None = None
    reviewer: str = Field("", max_length=100, description="Tells apart people who share a token")
    revision: int | None = Field(None, description="The session's revision that was read. If it has a later one: 409")


class NewLabel(OfASession):
    label: Literal["pass", "fail", "unsure"]
    source: Literal["manual", "audit", "conflict", "split_jury", "low_confidence", "high_risk", "after_change"] = Field(
        "manual", description="As the queue gave it. Only `audit` enters the corrected rate."
    )


class NewCase(OfASession):
    suite: Literal["regression", "capability"] = "regression"
    expected: str = Field("", max_length=2000, description="Left out: the criterion's own question")
    cause: str = Field("", max_length=200, description="Needed where the scorer did not fail the session")


@dataclass(slots=True, frozen=True)
class _UnderReview:
    session: SessionRow
    criterion: Criterion
    reviewer: str
    verdict: ShownVerdict | None
    steps: list[Step]
    earlier_labels: list[LabelRow]

    def labelled(self, label: Literal["pass", "fail", "unsure"], source: str, now: float) -> LabelRow:
        earlier = self.earlier_labels
        # The first label records how the item was sampled, unless the audit has drawn it since.
        sources = [source, *(row.source for row in earlier)]
        drawn = next((row for row in earlier if row.source == "audit"), None)  # A correction keeps its stratum.
        labelled_at = max(now, earlier[-1].labelled_at + 0.001) if earlier else now
        return LabelRow(
            *self.session.key,
            criterion=self.criterion.name,
            reviewer=self.reviewer,
            label=label,
            rubric_version=label_version(self.criterion),
            source="audit" if "audit" in sources else sources[-len(earlier)],
            version=self.session.version,
            scorer_version=drawn.scorer_version if drawn else self.verdict.scorer_version if self.verdict else "",
            verdict=drawn.verdict if drawn else self.verdict.status if self.verdict else "",
            started_at=self.session.started_at,
            labelled_at=labelled_at,
            revision=self.session.revision,
            read_steps=[step.id for step in self.steps],
            drawn_at=drawn.drawn_at if drawn else now,
        )

    @property
    def labels_of_others(self) -> list[LabelRow]:
        return [row for row in self.earlier_labels if person(row.reviewer) != person(self.reviewer)]


@router.get("/review")
def review_queue(
    running: Running, period: Viewed, actor: Actor, reviewer: str = "", second: bool = False, criterion: str = ""
) -> ReviewQueue:
    """List the items that need a label, without their verdicts; with `second`, those that one other person labelled."""
    return read_queue(running, period, [reviewer_name(running, actor, reviewer)], second, criterion)


@router.post("/labels")
def add_label(given: NewLabel, running: Running, caller: Calling, guest: Guest) -> LabelRow:
    """Label one criterion of a session, and return the label with the scorer's verdict.

    A label replaces that reviewer's earlier one for the same wording and revision. Such a correction to `pass`
    withdraws the item's regression case, unless another reviewer's latest label is `fail`.
    """
    item = _under_review(running, caller, given, guest)
    row = item.labelled(given.label, given.source, running.clock())
    write_label(running.store, row)
    is_a_correction = row.label == "pass" and item.labels_of_others != item.earlier_labels
    if is_a_correction and not _is_still_failed(running, row.item) and delete_case(running.store, *row.item):
        running.audit(caller.name, "withdraw_case", case_id(*row.item))
    running.calibrate()
    return row


@router.get("/labels")
def labels(running: Running, service: str = "") -> dict[str, list[LabelRow]]:
    """List every label, including those that a change of the rubric has retired."""
    return {"items": stored_labels(running.store, service)}


@router.post("/cases")
def add_case(given: NewCase, running: Running, caller: Calling, guest: Guest) -> dict[str, Any]:
    """Confirm a failure, and make it a regression case. A 409 says which condition is not met."""
    item = _under_review(running, caller, given, guest)
    if any(row.label == "pass" for row in item.labels_of_others):
        raise HTTPException(409, "it is not confirmed: another reviewer has labelled it a pass")
    profile = running.profile(item.session.service)
    masker = profile.masker.get()
    known = find_fingerprints(running.store, [item.session.id], running.clock()).get(
        (item.session.service, item.session.id), ()
    )
    confirmation = Confirmation(
        reviewer=item.reviewer,
        suite=given.suite,
        expected=mask_or_withhold(masker, item.session.id, given.expected, known),
        cause=mask_or_withhold(masker, item.session.id, given.cause, known),
    )
    now = running.clock()
    try:
        case = make_case(running.store, profile.config, item.session, item.criterion, item.verdict, confirmation, now)
    except NotACase as error:
        raise HTTPException(409, str(error)) from None
    write_label(running.store, item.labelled("fail", "manual", now))
    users = [item.session.user_id, *item.session.other_user_ids, *item.session.span_user_ids]
    write_case(running.store, case, users, now)
    running.calibrate()
    return _without_messages(case)


@router.get("/cases")
def cases(running: Running, service: str = "") -> dict[str, Any]:
    """List the regression cases, without their conversations."""
    return {"items": [_without_messages(case) for case in stored_cases(running.store, service)]}


@router.delete("/cases/{case_id}")
def withdraw_case(
    case_id: str, running: Running, actor: Actor, service: str = "", with_label: bool = False
) -> dict[str, Any]:
    """Delete a regression case. The label that confirmed it stays, unless `with_label`."""
    case = next((case for case in stored_cases(running.store, service) if case.id == case_id), None)
    if case is None:
        raise HTTPException(404, "no such case")
    delete_case(running.store, case.source.key, case.cause.criterion)
    if with_label:
        delete_fail_labels(running.store, LabelledItem(case.source.key, case.cause.criterion), case.source.confirmed_by)
        running.calibrate()
    running.audit(actor, "withdraw_case", case.id)
    return _without_messages(case)


@router.get("/export/{kind}")
def download(
    kind: ExportKind, running: Running, actor: Actor, service: str = "", format: ExportFormat = "jsonl"
) -> Response:
    """Download the same file that `tracejury export` writes."""
    running.audit(actor, f"export_{kind}", service)
    file = io.StringIO()
    write_export(file, COLUMNS[kind], exported(running.store, running.config, kind, service, running.clock()), format)
    headers = {"content-disposition": f"attachment; filename={kind}.{format}"}
    return Response(file.getvalue(), headers=headers, media_type="text/csv" if format == "csv" else "application/jsonl")


def _under_review(running: Service, caller: Caller, given: OfASession, guest: str) -> _UnderReview:
    caller.check_services(filter(None, [given.service]))
    session = one_session(running, given.session_id, given.service, given.environment, caller.services)
    profile = running.profile(session.service)
    criterion = next((item for item in profile.config.rubric if item.name == given.criterion), None)
    if criterion is None:
        raise HTTPException(400, "criterion: the config has no such criterion")
    if given.revision not in (None, session.revision):
        raise HTTPException(409, "the session has had another turn since; load it again")
    transcript = find_transcripts(running.store, [session.id], running.clock()).get(session.key)
    reviewed = read_reviewed(running, session.service).get(LabelledItem(session.key, criterion.name))
    earlier_labels = reviewed.labels if reviewed and not reviewed.is_outgrown else []
    # Someone who labelled this before they typed their name is still the same reviewer.
    as_a_guest = reviewer_name(running, caller.name, guest)
    has_labelled_as_a_guest = guest and any(row.reviewer == as_a_guest for row in earlier_labels)
    return _UnderReview(
        session=session,
        criterion=criterion,
        reviewer=as_a_guest if has_labelled_as_a_guest else reviewer_name(running, caller.name, given.reviewer),
        verdict=current_verdict(running.store, session, criterion.name, profile.versions),
        steps=transcript.read_steps() if transcript else [],
        earlier_labels=earlier_labels,
    )


def _is_still_failed(running: Service, item: LabelledItem) -> bool:
    rows = (row for row in stored_labels(running.store, item.session.service) if row.item == item)
    return "fail" in {person(row.reviewer): row.label for row in rows}.values()


def _without_messages(case: Case) -> dict[str, Any]:
    return case.model_dump(mode="json", exclude={"messages"}) | {"problem": case.problem}
