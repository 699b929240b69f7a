"""Reads files of traces or conversations, as the commands take them."""
