"""Versioned formats of everything that is stored or sent between processes.

Start with `catalog`, which lists every format and its version. `turns`, `dedup_index` and `transcript` are the codecs
for turns and steps, and `stored_object` is the base class of the small JSON objects in the store.
"""
