"""Gathers spans into turns, and turns into the conversation of a session."""
