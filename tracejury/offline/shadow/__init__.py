"""`tracejury shadow`: replay recorded conversations, and ask a candidate agent for each next message. No tool runs.

`sample.py` samples sessions, `replay.py` asks each arm (`arms.py`) and scores its messages (`criteria.py`), `report.py`
compares the arms and decides, and `output.py` formats the result. In the JSON and the options, `points` are the
replayed messages.
"""
