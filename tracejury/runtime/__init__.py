"""A running process: its roles, the parts that they need, and the background loops that drive them.

Start with `service.py`, which wires everything together. It extends `intake.py`, which is all that a receiver-only
sidecar runs. `stored.py` opens the store for CLI commands.
"""
