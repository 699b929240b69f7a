"""Holds what is kept of a session: the pick and its odds, and de-identification."""
