"""Descriptive differences between a release and its baseline: models, tools, prompts, tokens and cost."""

import difflib
import itertools
import re
import textwrap
from collections import Counter

from alerts.notify.wording import dollars_text, first_few, listed
from alerts.stats.rates import difference_z
from ingest.model import Step
from samplers.deidentify.placeholders import PLACEHOLDER
from tracejury.monitor.examples import last_day
from tracejury.monitor.load import Arm, Deployment
from tracejury.store.behaviour import Behaviour, Habits, Observed, Stretch, observe
from tracejury.store.sessions import TranscriptRow, find_transcripts

_NOTABLE_SHARE = 0.1  # Smallest change in a model's or tool's share of sessions that is reported.
_BEYOND_DOUBT = 3.0  # Minimum z-score of such a change.
_MOST_NAMED = 5
_PROMPTS_READ = 7
_MOST_DIFF_LINES = 40
_LONGEST_DIFF_LINE = 300
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s+|(?<=[。！？])")


def compare_behaviour(deployment: Deployment, candidate: Arm, baseline: Arm) -> Behaviour | None:
    """Compare the last day that each arm served. Return None if either has no session."""
    compare_behaviours(deployment, [(candidate, baseline)])
    return deployment.behaviours[candidate, baseline]


def compare_behaviours(deployment: Deployment, pairs: list[tuple[Arm, Arm]]) -> None:
    """Compare many pairs of arms in two queries, and cache the results in `deployment.behaviours`."""
    pairs = [pair for pair in pairs if pair not in deployment.behaviours]
    if not pairs:
        return
    days = {arm: last_day(deployment, arm) for pair in pairs for arm in pair}
    stretches = {arm: Stretch(arm.versions, day.first, day.last) for arm, day in days.items()}
    observed = observe(deployment.store, deployment.key, list(set(stretches.values())))
    ids = {session_id for item in observed.values() for session_id in _to_read(item)}
    transcripts = find_transcripts(deployment.store, ids, deployment.now)
    own_transcripts = {key.id: row for key, row in transcripts.items() if key[:2] == deployment.key}
    prompts = {stretch: _common_prompt(item, own_transcripts) for stretch, item in observed.items()}
    for candidate, baseline in pairs:
        now, before = stretches[candidate], stretches[baseline]
        deployment.behaviours[candidate, baseline] = None
        if now in observed and before in observed:
            found = _compare(observed[now].habits, observed[before].habits, prompts[now], prompts[before])
            deployment.behaviours[candidate, baseline] = found


def _to_read(observed: Observed) -> list[str]:
    return observed.with_text[:_PROMPTS_READ] if observed.habits.prompts else []


def _compare(now: Habits, before: Habits, new_prompt: list[str] | None, old_prompt: list[str] | None) -> Behaviour:
    can_be_read = old_prompt is not None and new_prompt is not None
    diff = _diff(old_prompt or [], new_prompt or []) if can_be_read else []

    changes = [f"It uses the model {shift}." for shift in _shifts(now.models, before.models, now, before)]
    if diff:
        changes.append("Its system prompt changed.")
    elif not can_be_read and _shifts(now.prompts, before.prompts, now, before):
        changes.append("Its system prompt changed, but too few sessions have kept their text to show how.")
    elif _shifts(now.prompts, before.prompts, now, before):
        changes.append("Its system prompt changed, in a value that is masked or in what differs between users.")
    if _shifts(now.tool_sets, before.tool_sets, now, before):
        changes.append("The definitions of its tools changed.")
    changes += [f"It calls {shift}." for shift in _shifts(now.tools, before.tools, now, before)]
    return Behaviour(own=now, baseline=before, changes=changes, prompt_diff=diff)


def describe_habits(behaviour: Behaviour) -> str:
    now = behaviour.own
    before = behaviour.baseline
    parts = [
        f"{now.turns:.1f} turns (was {before.turns:.1f})",
        f"{now.tool_calls:.1f} tool calls ({before.tool_calls:.1f})",
        f"{now.tokens:,.0f} tokens ({before.tokens:,.0f})",
    ]
    if now.cost is not None and before.cost is not None:
        parts.append(f"{dollars_text(now.cost)} ({dollars_text(before.cost)})")
    return (
        f"A session takes {listed(parts)}. Its slowest turn typically lasts {now.latency:.1f} s ({before.latency:.1f}),"
        f" and {now.handoffs:.0%} of sessions go to a person ({before.handoffs:.0%})."
    )


def _shifts(candidate: dict[str, float], of_baseline: dict[str, float], now: Habits, before: Habits) -> list[str]:
    """Return a phrase for each name whose share of sessions changed significantly, the largest change first."""
    moves = {}
    for name in candidate | of_baseline:
        share = candidate.get(name, 0.0)
        earlier = of_baseline.get(name, 0.0)
        z = difference_z(share, now.sessions, earlier, before.sessions)
        if abs(share - earlier) >= _NOTABLE_SHARE and abs(z) >= _BEYOND_DOUBT:
            moves[f"{name} in {share:.0%} of sessions (was {earlier:.0%})"] = abs(share - earlier)
    return sorted(moves, key=lambda phrase: -moves[phrase])[:_MOST_NAMED]


def _common_prompt(observed: Observed, transcripts: dict[str, TranscriptRow]) -> list[str] | None:
    """Return the de-identified sentences that most system prompts share, or None if too few transcripts have one.

    Other sentences are about single users. They say nothing of the release, and must not outlive those sessions.
    """
    if not observed.habits.prompts:
        return []
    kept = [transcripts[session_id] for session_id in _to_read(observed) if session_id in transcripts]
    prompts = [_prompt_sentences(row.read_steps()) for row in kept]
    if len(prompts) < 3:
        return None
    seen = Counter(itertools.chain.from_iterable(prompts))
    return [sentence for sentence, times in seen.items() if 2 * times > len(prompts)]


def _prompt_sentences(steps: list[Step]) -> list[str]:
    text = "\n".join(step.text or "" for step in steps if step.kind == "system" and not step.internal)
    # Placeholders differ between sessions, so only the entity type is kept.
    text = PLACEHOLDER.sub(lambda match: match[0].rpartition("_")[0] + ">", text)
    sentences = (sentence.strip() for sentence in _SENTENCE_END.split(text))
    return list(dict.fromkeys(line for sentence in sentences for line in textwrap.wrap(sentence, _LONGEST_DIFF_LINE)))


def _diff(old: list[str], new: list[str]) -> list[str]:
    lines = []
    for kind, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            lines += [f"- {sentence}" for sentence in old[old_start:old_end]]
            lines += [f"+ {sentence}" for sentence in new[new_start:new_end]]
    return first_few(lines, _MOST_DIFF_LINES)
