"""The shadow report as a printable summary, and as offline scores to publish."""

from collections.abc import Iterator

from alerts.notify.wording import dollars_text
from alerts.stats.paired import Contrast
from tracejury.offline.shadow.report import ANY_ACTION, Candidate, Compared, ShadowReport
from tracejury.offline.summary import CaseResult, Rows, Summary, listed

_COLUMNS = {
    "same": "same",
    "other_arguments": "other arguments",
    "other_tool": "another tool",
    "reply_for_call": "a reply",
    "call_for_reply": "a call",
    "no_answer": "no answer",
}


def summarise(report: ShadowReport) -> Summary:
    tables: list[Rows] = []
    cases = []
    for name, candidate in report.candidates.items():
        tables += _tables_of(candidate, name, report.reference)
        for subject, compared in (*candidate.criteria.items(), *candidate.tools.items()):
            cases.append(
                (f"{name}: {subject}", CaseResult("failure", _change(compared.contrast)) if compared.blocks else None)
            )
    tables += [_spending(report), *(report.pairwise.tables if report.pairwise else ())]
    filled = [table for table in tables if len(table) > 1]
    return Summary("shadow", "The shadow run", report.failures, report.errors, filled, list(_facts(report)), cases)


def _tables_of(candidate: Candidate, name: str, reference: str) -> Iterator[Rows]:
    shown = [
        likeness for likeness, share in candidate.actions[ANY_ACTION].shares.items() if share or likeness == "same"
    ]
    actions = [
        (action, str(found.points), *(f"{found.shares[likeness]:.1%}" for likeness in shown))
        for action, found in candidate.actions.items()
    ]
    yield [(f"{name}, where production had", "points", *(_COLUMNS[likeness] for likeness in shown)), *actions]
    for title, compared in (("calls", candidate.tools), ("fails", candidate.criteria)):
        header = (f"share of points that {title}", name, reference, "change (95% interval)", "")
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
        f"{report.points:,} points in {report.sessions:,} of the {report.sessions_available:,} sessions of"
        f" {report.service} {report.version}. Shares are weighted by the odds of being picked and drawn."
    )
    if report.sessions_unusable:
        yield f"{report.sessions_unusable:,} more had no point with its whole content."
    yield from listed("Not asked, since one message cannot show them", report.criteria_left_out)
    for name, candidate in report.candidates.items():
        if same := candidate.same_action:
            yield (
                f"{name} does as production did at {same.rate:.1%} of points, and the baseline agent at"
                f" {same.other_rate:.1%}. The change is {_change(same)}."
            )
    if report.pairwise:
        yield str(report.pairwise)
