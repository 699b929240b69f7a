"""`tracejury gate`: score offline runs with production's criteria, and pass or fail a CI job.

`runs.py` reads and scores the runs, `report.py` computes the statistics and decides, `pairs.py` adds pairwise judging,
and `output.py` formats the result.
"""
