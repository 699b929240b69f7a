"""Read models that both the API and the console serve, so that neither calls the other.

Each module covers one subject, and its `read_*` functions are the entry points.
"""
