"""OTLP decoding.

`requests` parses protobuf and JSON bodies, `spans` converts them to plain spans and events, and `evaluations` reads
user feedback from `gen_ai.evaluation.result` events.
"""
