"""Holds the shapes in which model providers write messages, read into the common model."""
