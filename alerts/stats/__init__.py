"""Holds statistics as pure functions: counts go in, and evidence comes out."""
