"""Holds what an alert says, which webhook gets it, and in which form."""
