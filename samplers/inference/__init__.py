"""Local BERT models on onnxruntime, with no torch: the name model and the topics' sentence encoder.

Start at `loading.py`, which downloads a model and opens it. `onnx_graph.py` converts its weights, once.
"""
