"""Restoration of text in a revision: a stored session that is rebuilt because late spans arrived.

The earlier turns are rebuilt from the dedup index, which has no text, so their text comes from the stored transcript.
"""

from collections import defaultdict
from dataclasses import replace

from ingest.model import Step


def restore_text(steps: list[Step], stored: list[Step], arrived: set[str]) -> list[Step]:
    """Return a revision's steps with text from the stored transcript. A fragment never replaces fuller text.

    `arrived` has the ids of the late spans that caused the revision.
    """
    stored_by_id = {step.id: step for step in stored}
    stored_inputs: dict[str, list[Step]] = defaultdict(list)
    for step in stored:
        if step.before:
            stored_inputs[step.before].append(step)
    followers = _followers(steps, stored)
    # Any input that these calls now have was guessed from a later history, and is wrong if a turn is missing.
    settled = {step.id for step in stored if step.text is not None} - arrived

    were_internal = {step.id for step in stored if step.internal}

    restored = followers[""]
    previous_is_new = False
    for step in steps:
        if step.before:
            if step.before not in stored_inputs and step.before not in settled:
                restored.append(step)
            continue
        for given in stored_inputs[step.id]:
            # The step is now known to be a side call.
            if step.internal and not (given.internal or step.id in were_internal):
                continue
            # Resent history that stood in for a missing turn is dropped once that turn arrives.
            gives_way = previous_is_new and (given.inherited or given.kind == "system")
            if not gives_way:
                restored.append(replace(given, turn=step.turn))
        if earlier := stored_by_id.get(step.id):
            step = replace(
                step,
                text=step.text if earlier.text is None else earlier.text,
                arguments=step.arguments if _has_just_run(step, earlier) else earlier.arguments or step.arguments,
                call_id=earlier.call_id or step.call_id,
                error=earlier.error or step.error,
                cut=step.cut if earlier.text is None else earlier.cut,
            )
        if step.kind == "assistant" and not step.internal:
            previous_is_new = earlier is None
        restored += [step, *followers[step.id]]
    end_states = {step.turn: step.end_state for step in steps}
    for step in restored:
        step.end_state = end_states.get(step.turn, step.end_state)
    return _without_repeated_prompts(restored)


def _has_just_run(step: Step, earlier: Step) -> bool:
    """Return whether a stored tool request now has its span, with named arguments that a reviewer may have edited."""
    return step.traced and not earlier.traced and (step.arguments or "").startswith('{"')


def _followers(steps: list[Step], stored: list[Step]) -> dict[str, list[Step]]:
    """Return the stored steps that have no span of their own and are missing from `steps`, such as an agent's answer.

    They are keyed by the id of the last step before them that is in `steps`, or by "" if there is none.
    """
    present = {step.id for step in steps}
    followers: dict[str, list[Step]] = defaultdict(list)
    anchor = ""
    for step in stored:
        if step.before:
            continue
        if step.id in present:
            anchor = step.id
        elif not step.traced:
            followers[anchor].append(step)
    return followers


def _without_repeated_prompts(steps: list[Step]) -> list[Step]:
    first_with_text = {step.text: step for step in reversed(steps) if step.kind == "system"}
    return [step for step in steps if step.kind != "system" or first_with_text[step.text] is step]
