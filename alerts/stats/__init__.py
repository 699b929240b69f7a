"""Statistical tests and intervals, as pure functions of counts.

Start at `counts.py`, the input, and `canary.py`, the sequential test between two arms. `promotion.py` uses that for
non-inferiority, `difference.py` for confidence intervals, and `drift.py` detects change points in one arm.
"""
