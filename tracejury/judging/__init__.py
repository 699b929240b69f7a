"""The judge role, and the export of verdicts.

`backlog.py` runs the LLM judges on stored transcripts that lack a verdict. `export.py` sends rule and judge verdicts to
an OTLP endpoint.
"""
