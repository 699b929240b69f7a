"""`tracejury shadow` asks a candidate for its next message at points of recorded conversations. No tool runs.

A run goes: draw, replay each point, report.
"""
