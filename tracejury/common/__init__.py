"""Utilities for the whole application: user-facing errors, terminal output, the HTTP client and the shared masker.

The modules are independent, and import nothing else from `tracejury`.
"""
