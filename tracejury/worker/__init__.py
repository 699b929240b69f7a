"""Leads from the log to the store. `pipeline.py` is the loop, and `closing.py` turns closed sessions into rows."""
