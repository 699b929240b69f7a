"""`tracejury simulate`: play scenarios against an agent, and write the runs for `gate`.

`scenario.py` defines the input, `plan.py` schedules the trials, `trial.py` plays one, and `users.py` simulates the
user.
"""
