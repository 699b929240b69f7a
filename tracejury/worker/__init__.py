"""The worker: consumes the log, assembles sessions, and writes them to the store.

Start with `pipeline.py`, the consumer loop, and `checkpoint.py`, which says when an offset is committed. `closing.py`
takes each closed session through load (`batch.py`), `join.py`, `score.py`, `topics.py`, `pick.py`, `mask.py` and write
(`batch.py`). `isolation.py` and `crash_markers.py` quarantine inputs that fail, and `posts.py` stores signals and
offline scores.
"""
