"""Criteria, and the rules and LLM judges that score sessions on them.

Start at `config.py` (a criterion) and `rubric.py` (running the rules). A scorer examines one `Scope` (`scope.py`) and
returns a `Finding` (`verdict.py`). `rules/` has the deterministic checks, `judges/` the model-based ones, and
`user_code/` runs users' Python. `versions.py` defines the scorer versions that are stored with verdicts.
"""
