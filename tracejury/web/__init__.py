"""Serves the ports of a service: who may come in, the API, and the console."""
