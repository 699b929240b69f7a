"""`tracejury demo`: the whole pipeline, on a built-in shop agent with a bad canary.

Start at `run.py`. `shop.py` is the scripted agent, and `traffic.py` traces its conversations with simulated customers.
"""
