"""Helpers shared by all five top-level packages, kept here because `ingest` is the only one that all may import.

`config` has the base types of config sections, `values` lenient JSON readers, `outbound` HTTP calls and retries,
`failures` exception logging without messages, and `credentials` the pattern for secrets.
"""
