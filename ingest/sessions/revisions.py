"""A late turn makes a new revision of a session, whose earlier text is only in the stored transcript."""

from collections import defaultdict
from dataclasses import replace

from ingest.model import Step


def restore_text(steps: list[Step], stored: list[Step]) -> list[Step]:
    """A revision's steps, with the text that the earlier transcript holds. A fragment never replaces a fuller one."""
    old = {step.id: step for step in stored}
    present = {step.id for step in steps}
    old_inputs: dict[str, list[Step]] = defaultdict(list)
    for step in stored:
        if step.before:
            old_inputs[step.before].append(step)
    # The stored steps that have no span, and came from an agent's own span, stay after the step that they followed.
    followers: dict[str, list[Step]] = defaultdict(list)
    anchor = ""
    for step in stored:
        if step.id in present and not step.before:
            anchor = step.id
        elif not step.before and not step.traced:
            followers[anchor].append(step)

    restored = followers[""]
    previous_is_new = False
    for step in steps:
        if step.before:
            if step.before not in old_inputs:
                restored.append(step)
            continue
        # History that stood in for a missing turn gives way to that turn.
        inputs = [s for s in old_inputs[step.id] if not (previous_is_new and (s.inherited or s.kind == "system"))]
        restored += [replace(s, turn=step.turn) for s in inputs]
        if earlier := old.get(step.id):
            step = replace(
                step,
                text=step.text if earlier.text is None else earlier.text,
                arguments=earlier.arguments or step.arguments,
                call_id=earlier.call_id or step.call_id,
                error=earlier.error or step.error,
            )
        if step.kind == "assistant":
            previous_is_new = earlier is None
        restored += [step, *followers[step.id]]
    prompts = {step.text: step for step in reversed(restored) if step.kind == "system"}
    return [step for step in restored if step.kind != "system" or prompts[step.text] is step]
