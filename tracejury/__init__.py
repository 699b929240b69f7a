"""Holds the application: config, command line, pipeline, store and HTTP API."""
