"""The service's network interfaces: OTLP, the JSON API and the console.

Start at `server.py`, which opens the ports, and `api/__init__.py`, which builds the app. `access.py` has tokens and
logins. Both `api/` and `console/` get their data from `reads/`.
"""
