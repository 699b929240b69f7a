"""The shadow report as a printable summary, and as offline scores to publish."""

from collections.abc import Iterator

from alerts.notify.wording import dollars_text
from alerts.stats.paired import Contrast
from tracejury.offline.report import CaseResult, PublishedScore, Rows, Summary, listed, ranking_table
from tracejury.offline.shadow.report import ANY_ACTION, Candidate, Compared, ShadowReport
from tracejury.receive.posted import SHADOW_SCORE

_COLUMNS = {
    "same": "same",
    "other_arguments": "other arguments",
    "other_tool": "another tool",
    "reply_for_call": "a reply",
    "call_for_reply": "a call",
    "no_answer": "no answer",
}
_SAME_ACTION = "does as production did"


def summarise(report: ShadowReport) -> Summary:
    tables: list[Rows] = []
    cases = []
    for name, candidate in report.candidates.items():
        tables += _tables_of(candidate, name, report.reference)
        for subject, compared in (*candidate.criteria.items(), *candidate.tools.items()):
            cases.append(
                (f"{name}: {subject}", CaseResult("failure", _change(compared.contrast)) if compared.blocks else None)
            )
    tables += [_spending(report), *ranking_table(report.pairwise)]
    non_empty = [table for table in tables if len(table) > 1]
    return Summary(report, "shadow", "The shadow run", non_empty, list(_facts(report)), cases)


def _tables_of(candidate: Candidate, name: str, reference: str) -> Iterator[Rows]:
    shown = [
        likeness for likeness, share in candidate.actions[ANY_ACTION].shares.items() if share or likeness == "same"
    ]
    actions = [
        (action, str(found.points), *(f"{found.shares[likeness]:.1%}" for likeness in shown))
        for action, found in candidate.actions.items()
    ]
    yield [(f"{name}, where production had", "messages", *(_COLUMNS[likeness] for likeness in shown)), *actions]
    for title, compared in (("calls", candidate.tools), ("fails", candidate.criteria)):
        header = (f"share of messages that {title}", name, reference, "change (95% interval)", "")
        yield [header, *(_compared_row(subject, item) for subject, item in compared.items())]
    examples = [
        (f"{item.why}; {item.session}, turn {item.turn}", item.reference, item.candidate) for item in candidate.examples
    ]
    yield [("for example", reference, name), *examples]


def _compared_row(subject: str, compared: Compared) -> tuple[str, ...]:
    found = compared.contrast
    standing = "worse" if compared.blocks else "differs" if compared.is_clear else ""
    return subject, f"{found.rate:.1%}", f"{found.other_rate:.1%}", _change(found), standing


def _change(found: Contrast) -> str:
    if not found.clusters_differing:
        return "none"
    return f"{100 * found.change:+.1f} ({100 * found.low:+.1f} to {100 * found.high:+.1f})"


def _spending(report: ShadowReport) -> Rows:
    rows: Rows = [("for one message", "tokens", "cost", "median seconds", "90th percentile")]
    for name, spent in report.spending.items():
        seconds = [f"{value:.2f}" if value else "-" for value in (spent.median_seconds, spent.slow_seconds)]
        tokens = f"{spent.tokens:,.0f}" if spent.tokens else "-"
        rows.append((name, tokens, "-" if spent.cost is None else dollars_text(spent.cost), *seconds))
    return rows


def _facts(report: ShadowReport) -> Iterator[str]:
    yield (
        f"{report.points:,} messages in {report.sessions:,} of the {report.sessions_available:,} sessions of"
        f" {report.service} {report.version}. Shares are weighted by inverse inclusion probability."
    )
    if report.sessions_unusable:
        yield f"{report.sessions_unusable:,} more had no fully captured agent message."
    yield from listed("Not scored, since they need more than one message", report.criteria_left_out)
    for name, candidate in report.candidates.items():
        if same := candidate.same_action:
            yield (
                f"{name} does as production did in {same.rate:.1%} of messages, and the baseline agent in"
                f" {same.other_rate:.1%}. The change is {_change(same)}."
            )
    if report.pairwise:
        yield str(report.pairwise)


def offline_scores(report: ShadowReport) -> Iterator[PublishedScore]:
    """Yield each candidate's scores, each with that of production or the baseline agent if there is one."""

    def score(
        version: str, name: str, rate: float, total: int, other: tuple[float, int] | None = None
    ) -> PublishedScore:
        baseline = other and {"version": report.version, "passed": round(other[0] * other[1]), "total": other[1]}
        return PublishedScore(report.service, version, SHADOW_SCORE + name, round(rate * total), total, (), baseline)

    for version, candidate in report.candidates.items():
        for criterion, compared in candidate.criteria.items():
            failing = compared.contrast
            yield score(version, criterion, 1 - failing.rate, failing.points, (1 - failing.other_rate, failing.points))
        for tool, compared in candidate.tools.items():
            calling = compared.contrast
            if calls := round(calling.other_rate * calling.points):
                yield score(version, f"still calls {tool}", min(1, calling.rate / calling.other_rate), calls)
        same = candidate.same_action
        other = (same.other_rate, same.points) if same else None
        yield score(version, _SAME_ACTION, candidate.actions[ANY_ACTION].shares["same"], report.points, other)
    if ranking := report.pairwise:
        for standing in (standing for standing in ranking.standings if standing.name in report.candidates):
            yield score(standing.name, "preferred", standing.preferred.rate, ranking.pairs)
            if standing.at_equal_length:
                yield score(standing.name, "preferred at equal length", standing.at_equal_length.rate, ranking.pairs)
