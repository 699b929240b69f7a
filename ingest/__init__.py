"""Trace ingestion: from OTLP bytes to the sessions that scorers read.

`otlp` decodes requests and `log` keeps them durably. `dialects` maps each instrumentation library's span attributes,
and `providers` each model API's messages, to the types in `model`; `sessions` assembles those into conversations.
`formats` has the versioned codecs and `files` reads offline input. Start with `model.py`, then `sessions/assembler.py`.
"""
