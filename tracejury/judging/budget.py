"""The division of a daily token budget between services, and over the day."""

from collections.abc import Collection, Mapping

DAY = 86400

_AT_ONCE = 0.5  # The part of a share that may be spent at any time. The rest comes evenly over the day.


def may_spend(
    service: str, budget: int, used: Mapping[str, int], waiting: Collection[str], elapsed: float, is_paced: bool
) -> bool:
    """Return whether a service may use more of a budget now.

    `used` has today's tokens of every service that shares it, `waiting` those with pending verdicts, and `elapsed` is
    the part of the day that has passed. Each is owed an equal share. One that waits for nothing lends out what it has
    let pass, but keeps the share for the rest of its day. With `is_paced`, the evening's traffic gets its part too.
    """
    if is_paced:
        budget = round(budget * (_AT_ONCE + (1 - _AT_ONCE) * elapsed))
    share = budget / len(used)
    reserved = sum(
        max(0, min(share - tokens, share if other in waiting else share * (1 - elapsed)))
        for other, tokens in used.items()
        if other != service
    )
    return sum(used.values()) + (reserved if used[service] >= share else 0) < budget
