"""The upkeep of each service's topics, which the monitor role runs. `samplers/topics` has the algorithms.

Start at `upkeep.py`, which says when topics are learnt, and alerts on those that grow. `learning.py` builds a set with
stable ids, and `erasure.py` takes an erased user out of one.
"""
