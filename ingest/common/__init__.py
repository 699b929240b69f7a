"""Holds what all five packages share. It is here because `ingest` is the one package that the others may all import."""
