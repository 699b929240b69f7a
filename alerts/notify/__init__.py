"""Alerts and their delivery to webhooks.

Start at `alert.py`, the payload. `routing.py` chooses the webhooks, `formats.py` builds each receiver's request, and
`delivery.py` posts it once. Retries are in `tracejury/monitor/alert/outbox.py`.
"""
