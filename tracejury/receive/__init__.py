"""The receiver: validates a request and appends it to the log, and only then acknowledges it.

`otlp.py` takes traces and logs, and `posted.py` signals and offline scores. The HTTP and gRPC servers are in `web`.
"""
