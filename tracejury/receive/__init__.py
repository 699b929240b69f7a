"""Leads from a request to the log. Nothing is acknowledged before it is there."""
