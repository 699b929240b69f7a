"""The monitor, which periodically evaluates every release and raises alerts.

Start at `evaluation.py`, the loop. `load.py` gives a deployment's counts; `releases.py` takes each release through
`compare.py`, `validity.py` and the policy in `alerts/decide.py`; `state.py` applies the ruling; and `explain.py` and
`checklist.py` put it into words. `alert/` turns the results into incidents.
"""
