"""Release statistics, the release policy, and alert formats. Nothing here reads the store.

Start at `decide.py`, the policy, and its input in `evidence.py`. `compare.py` builds that input from counts, with the
tests in `stats/` and the alpha allocation in `standards.py`. `notify/` formats, routes and posts alerts.
"""
