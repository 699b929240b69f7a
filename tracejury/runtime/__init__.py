"""Holds a running process: its roles, the parts that they need, and the loops that drive those."""
