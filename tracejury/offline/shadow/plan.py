"""Replays the drawn sessions, as far as the budget goes."""

import functools
from collections import Counter
from pathlib import Path

from tracejury.common.terminal import stderr
from tracejury.offline.resuming import Row, do_and_write, finished_rows
from tracejury.offline.shadow.draw import Drawn, Recording
from tracejury.offline.shadow.replay import Replayer
from tracejury.offline.shadow.results import Replayed


def replay_all(
    drawn: Drawn, replayer: Replayer, budget: int, output: Path, resume: bool, parallel: int
) -> tuple[list[Replayed], list[str]]:
    """Replay the sample within a budget of calls, and return the finished sessions and the errors of the rest."""

    def replay(recording: Recording) -> Row:
        return replayer.replay(recording).model_dump()

    waiting = {replayer.key_of(recording): recording for recording in drawn.recordings}
    kept = finished_rows(output, waiting, "error") if resume else []
    kept = [row for row in kept if not Replayed.model_validate(row).lacks_a_verdict]
    for row in kept:
        row["weight"] = waiting.pop(row["key"]).weight  # The weight depends on this run's sample size.
    jobs = {}
    calls = 0
    for key, recording in waiting.items():
        if calls + replayer.most_calls_for(recording) > budget:
            break
        calls += replayer.most_calls_for(recording)
        jobs[key] = functools.partial(replay, recording)

    from_before = f" {len(kept)} are kept from before." if kept else ""
    stderr.print(
        f"Replaying {len(jobs)} sessions of {' '.join(drawn.source)}, in at most {calls:,} calls.{from_before}"
    )
    results = [Replayed.model_validate(row) for row in (*kept, *do_and_write(jobs, kept, output, parallel))]
    problems = Counter(result.error for result in results if result.error)
    errors = [f"{count} sessions: {problem}. Put that right, and pass --resume." for problem, count in problems.items()]
    if left := [recording for key, recording in waiting.items() if key not in jobs]:
        needed = sum(map(replayer.most_calls_for, left))
        errors.append(f"{len(left)} sessions were over the budget. Pass --resume, with a --budget of {needed}.")
    return [result for result in results if not result.error], errors
