"""Instrumentation coverage: what each service's traces lack."""

import logging
from collections import Counter
from dataclasses import dataclass

from ingest.sessions.gaps import describe_dropped, describe_gap
from tracejury.store.connection import Store
from tracejury.store.coverage import (
    WITHHELD_GAP,
    TraceGaps,
    recent_dropped_calls,
    recent_trace_gaps,
    versions_with_changing_prompts,
)

logger = logging.getLogger(__name__)

_WORTH_A_WARNING = 0.1
_MOST_GAPS = 20
_TOO_MANY_VERSIONS = 20


@dataclass(slots=True, frozen=True)
class CoverageGap:
    service: str
    environment: str
    traces: int
    missing: str
    share: float
    message: str


def coverage_gaps(store: Store) -> list[CoverageGap]:
    """Return the gaps in the last hour's traces: missing attributes, and spans that could not be read."""
    gaps = []
    stored = {(found.service, found.environment): found for found in recent_trace_gaps(store)}
    for (service, environment), found in stored.items():
        counts = Counter(found.counts)
        languages = [name for name, _ in counts.most_common() if name.startswith(WITHHELD_GAP) and counts.pop(name)]
        if languages:
            gaps.append(_withheld(found, [name.removeprefix(WITHHELD_GAP) for name in languages]))
        for missing, count in counts.most_common(_MOST_GAPS):
            share, message = describe_gap(missing, count, found.traces, found.calls)
            gaps.append(CoverageGap(service, environment, found.traces, missing, share, message))
        if found.versions >= _TOO_MANY_VERSIONS or found.versions_like_ids > 2:
            message = (
                f"{found.versions:,} versions have served in the last hour, so the version looks like a pod's or a"
                " request's id, and no release has the sessions to be judged. Set service.version to the release."
            )
            gaps.append(CoverageGap(service, environment, found.traces, "version_is_an_id", 1.0, message))
    for row in versions_with_changing_prompts(store):
        if active := stored.get((row["service"], row["environment"])):
            message = (
                f"gen_ai.prompt.version has changed under the version {row['version']}, so that change is not compared."
                " Set sessions.version to [service.version, gen_ai.prompt.version]."
            )
            gaps.append(CoverageGap(active.service, active.environment, active.traces, "prompt_version", 1.0, message))
    for dropped in recent_dropped_calls(store):
        kept = stored.get((dropped.service, dropped.environment))
        if kept and not dropped.operation:
            continue
        gap = CoverageGap(
            service=dropped.service,
            environment=dropped.environment,
            traces=kept.traces if kept else 0,
            missing=f"dropped:{dropped.operation}" if dropped.operation else "sessions",
            share=dropped.spans / (dropped.spans + (kept.calls if kept else 0)),
            message=describe_dropped(dropped.operation, dropped.spans),
        )
        gaps.append(gap)
    return gaps


def _withheld(found: TraceGaps, languages: list[str]) -> CoverageGap:
    message = (
        f"{found.partly_withheld:,} of the {found.with_text:,} sessions that keep text have some of it withheld, since"
        f" masking does not cover its language ({', '.join(languages[:5])}). Judges cannot score that text. To keep it,"
        f" set deidentify.languages to {{{languages[0]}: best_effort}}, or name a model for the language."
    )
    share = found.partly_withheld / max(1, found.with_text)
    return CoverageGap(found.service, found.environment, found.traces, "language", share, message)


class GapWarnings:
    """Logger of large coverage gaps, which warns once for each service and gap."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._warned: set[tuple[str, str]] = set()

    def log_new(self) -> None:
        for gap in coverage_gaps(self._store):
            if gap.share >= _WORTH_A_WARNING and (gap.service, gap.missing) not in self._warned:
                self._warned.add((gap.service, gap.missing))
                logger.warning("%r: %s", gap.service, gap.message)
