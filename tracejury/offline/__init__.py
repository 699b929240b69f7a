"""Holds the commands that work on files, with the criteria of production and no service."""
