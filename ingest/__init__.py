"""Leads from OTLP bytes to sessions: decoding, dialects, the log and assembly."""
