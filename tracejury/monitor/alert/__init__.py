"""Alerting: conditions become incidents, which are delivered to webhooks.

Start at `incidents.py`. The conditions come from `releases.py`, `drift.py`, `health.py` and `notices.py`; `groups.py`
merges those of one rollout; and `outbox.py` delivers with retries.
"""
