"""Runs the judges on stored transcripts, and sends verdicts on to the team's own tools."""
