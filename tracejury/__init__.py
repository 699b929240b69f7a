"""The application, which wires `ingest`, `samplers`, `scorers` and `alerts` to a log, a store and an HTTP API.

Start at `runtime/service.py`, which starts every part, or at `cli/` for a command. Spans pass through `receive/`,
`worker/` and `store/`; `judging/` and `monitor/` then work from the store, and `web/` serves the results. Users'
scorers import `scorer.py`.
"""
