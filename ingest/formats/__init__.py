"""Holds what is written to last: the catalog of stored formats, and a codec for each that holds turns or steps."""
