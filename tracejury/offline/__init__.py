"""The commands that need no running service: `score`, `gate`, `simulate`, `shadow`, `calibrate` and `tune`.

Start at `scoring.py`, which runs production's assembly, rules, masking and judges in memory. `agents.py` calls the
agent under test, `pairwise.py` ranks answers with a judge, and `report.py` has the blocking policy, output formats and
publishing that `gate` and `shadow` share.
"""
