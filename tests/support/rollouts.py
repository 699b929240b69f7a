"""Back-dated traffic, minute by minute."""

import itertools
import random

from tests.support.traffic import GOOD, conversation, says, user, uses

CAREFUL = [
    user("Refund order 7."),
    *uses("get_order_status", order="7"),
    *uses("issue_refund", order="7"),
    says("Done."),
]
HASTY = [user("Refund order 7."), *uses("issue_refund", order="7"), says("Done.")]
P0 = [
    {
        "name": "checked_first",
        "priority": "P0",
        "rule": {"tool_order": {"first": "get_order_status", "then": "issue_refund"}},
    }
]


def sometimes(rate, messages, otherwise=GOOD):
    return lambda chance: messages if chance.random() < rate else otherwise


def kinds(app):
    return [(alert["kind"], alert["version"], alert["action"]) for alert in app.alerts()]


class Rollout:
    def __init__(self, app, minutes_ago=240, service="shop", environment="production"):
        self._app = app
        self._service = service
        self._environment = environment
        self._origin = (app.now // 60 - minutes_ago) * 60
        self._numbers = itertools.count()
        self.chance = random.Random(0)

    def time(self, minute):
        return self._origin + 60 * minute

    def serve(self, version, first, stop, messages=GOOD, each=6, signals=None, prompt=None, **options):
        """`signals` has the chance of a 1 for each name. Returns the sessions' ids."""
        spans = []
        ids = []
        for minute, place in itertools.product(range(first, stop), range(each)):
            ids.append(f"{self._service}-{self._environment}-{next(self._numbers)}")
            said = [{"role": "system", "content": prompt}] if prompt else []
            said += messages(self.chance) if callable(messages) else messages
            spans += conversation(ids[-1], said, start=self.time(minute) + 50 * place / each, **options)
        resource = {"deployment.environment.name": self._environment}
        self._app.send(spans, version=version, service=self._service, resource=resource)
        for name, odds in (signals or {}).items():
            values = [{"session_id": key, "value": self.chance.random() < odds} for key in ids]
            self._app.post("/api/signals", [value | {"service": self._service, "name": name} for value in values])
        return ids
