"""Holds judges: the evidence that a model is given, how it is asked, and how far its answers can be trusted."""
