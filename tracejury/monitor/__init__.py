"""This is the monitor. A look loads the counts, compares each release, decides, explains and alerts: see `look.py`."""
