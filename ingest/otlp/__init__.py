"""Leads from the bytes of an OTLP request to plain spans and events."""
