"""Preference-training pairs, from pairwise verdicts and from regression cases that a later version passes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ingest.chat_format import to_messages
from ingest.common.values import first
from ingest.files.chat import Conversation
from ingest.files.reading import BadInput, read_values
from ingest.model import ChatMessage, SessionKey
from samplers.keys import Hasher
from scorers.config import Criterion
from scorers.rubric import Rubric
from scorers.verdict import locate
from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.offline.gate.runs import RunSelection, read_runs
from tracejury.offline.pairwise import as_preference
from tracejury.offline.scoring import Scorer, session_of_conversation
from tracejury.runtime.data_folder import stored_hasher
from tracejury.store.cases import Case, stored_cases
from tracejury.store.connection import Store
from tracejury.store.erasure import erased_until, mark_of

COLUMNS = ["prompt", "chosen", "rejected", "source"]
_USUAL_FILES = (Path("runs.jsonl"), Path("shadow.jsonl"), Path("pairs.jsonl"))


def preferences(
    files: list[Path], config: Config, store: Store | None, folder: Path, service: str
) -> list[dict[str, Any]]:
    """Collect pairs from the output of `simulate`, `shadow` or `gate --pairs`.

    With a `store`, add pairs from its regression cases, and drop those of erased sessions.
    """
    rows = []
    run_files = []
    for file in files or filter(Path.exists, _USUAL_FILES):
        lines = _lines_of(file)
        if any("messages" in line for line in lines):
            run_files.append(file)
        rows += [row for line in lines for row in line.get("preferences", ())]
    rows = [row for row in rows if service in ("", row["source"].get("service", service))]
    if store is None:
        return rows
    cases = {case.id: case for case in stored_cases(store, service)}
    from_cases = _from_cases(cases, run_files, config) if cases and run_files else ()
    return [*from_cases, *_not_erased(rows, store, stored_hasher(config.deidentify, folder))]


def _lines_of(file: Path) -> list[dict[str, Any]]:
    lines = []
    for where, line in read_values(file):
        if isinstance(line, BadInput) or first(line, "messages", "preferences") is None:
            cause = line.cause if isinstance(line, BadInput) else "not a line of `simulate`, `shadow` or `gate --pairs`"
            raise UserError(f"{where}: {cause}")
        lines.append(line)
    return lines


def _not_erased(rows: list[dict[str, Any]], store: Store, hasher: Hasher) -> list[dict[str, Any]]:
    """Drop the rows of sessions that were erased after the shadow run."""

    def marks_of(row: dict[str, Any]) -> set[str]:
        key = SessionKey(*(row["source"].get(name, "") for name in SessionKey._fields))
        hashed = key._replace(id=hasher.session_id(key.id))  # Runs on files carry the unhashed id.
        return {mark_of(key), mark_of(hashed), hashed.id}

    erased = erased_until(store, set().union(*map(marks_of, rows)))
    return [row for row in rows if marks_of(row).isdisjoint(erased)]


def _from_cases(cases: dict[str, Case], run_files: list[Path], config: Config) -> Iterator[dict[str, Any]]:
    """Yield one pair for each case: its failing conversation, and the first passing run of another version."""
    scorer = Scorer(config)
    waiting = dict(cases)
    for run in read_runs(run_files, config, RunSelection(None, [], {}, keeps_sessions=True)):
        case = waiting.get(run.task)
        if not (case and run.passed and run.session) or run.version == case.source.version:
            continue
        source = {"kind": "case", "case": case.id, "criterion": case.cause.criterion, "chosen_by": run.version}
        source |= {"rejected_by": case.source.version, "confirmed_by": case.source.confirmed_by}
        turns = _failing_turn(case)
        passing = to_messages(scorer.masked(run.session, []).session.steps)
        chosen, rejected = (_first_turns(side, turns) for side in (passing, case.messages))
        if row := as_preference(chosen, rejected, source | case.source.key._asdict()):
            del waiting[case.id]
            yield row


def _failing_turn(case: Case) -> int | None:
    """Return the turn in which the case fails. Later turns react to the failure, so a pair must end there."""
    criteria = [Criterion.model_validate(item) for item in case.criteria if isinstance(item, dict)]
    conversation = Conversation.model_validate(
        {"id": case.id, "messages": case.messages, "attributes": case.attributes}
    )
    session = session_of_conversation(conversation)
    for verdict in Rubric(criteria).score(session):
        _, step, _ = locate(verdict.finding, session.steps)
        if step:
            return step.turn
    return None


def _first_turns(messages: list[ChatMessage], turns: int | None) -> list[ChatMessage]:
    begun = 0
    for index, message in enumerate(messages):
        if message["role"] == "user" and (not begun or messages[index - 1]["role"] != "user"):
            if begun == turns:
                return messages[:index]
            begun += 1
    return messages
