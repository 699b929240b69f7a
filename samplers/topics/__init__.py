"""Topics: clusters of what users ask for, learnt from de-identified text with no LLM. Nothing here reads the store.

Start at `openings.py`, which says what text of a session counts. `encoder.py` embeds it, `clustering.py` finds the
clusters and assigns sessions to them, and `naming.py` finds each cluster's keywords.
"""
