"""Conversion of a BERT or DistilBERT checkpoint to an int8 ONNX graph, so that inference needs no torch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from samplers.inference.loading import Head

# Weight names of a layer's query, key, value, attention output, norm, two feed-forward maps and norm.
_LAYERS = {
    "distilbert": (
        "transformer.layer",
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2"
        " output_layer_norm",
    ),
    "bert": (
        "encoder.layer",
        "attention.self.query attention.self.key attention.self.value attention.output.dense attention.output.LayerNorm"
        " intermediate.dense output.dense output.LayerNorm",
    ),
}
_MICROSOFT = "com.microsoft"


def build_graph(folder: Path, head: Head) -> bytes:
    """Return the serialized graph, whose inputs are token `ids` and `positions`, for texts of equal length.

    A token classifier gives logits at the indexes in the further input `asked`, and mean pooling a vector per text.
    """
    config = json.loads((folder / "config.json").read_bytes())
    family = config["model_type"]
    if family not in _LAYERS:
        raise ValueError(f"it is a {family} model; only {' and '.join(_LAYERS)} are read")
    weights = {
        name.removeprefix(f"{family}."): value for name, value in load_file(folder / "model.safetensors").items()
    }
    nodes: list[Any] = []
    constants: list[Any] = []

    def node(operation: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if isinstance(value, str):
                names.append(value)
            else:
                constant = numpy_helper.from_array(value, f"c{len(constants)}")
                constants.append(constant)
                names.append(constant.name)
        output = f"n{len(nodes)}"
        nodes.append(helper.make_node(operation, names, [output], **attributes))
        return output

    def floats(name: str) -> Any:
        return weights[name].astype(np.float32)

    def linear(x: str, name: str) -> str:
        matrix = floats(f"{name}.weight").T
        scale = np.maximum(np.abs(matrix).max(axis=0), 1e-9) / 63  # Seven bits are used, as eight can saturate on AVX2.
        quantized = np.round(matrix / scale).astype(np.int8)
        return node("DynamicQuantizeMatMul", x, quantized, scale, "", floats(f"{name}.bias"), domain=_MICROSOFT)

    def norm(x: str, residual: str, name: str) -> str:
        return node(
            "LayerNormalization",
            node("Add", x, residual),
            floats(f"{name}.weight"),
            floats(f"{name}.bias"),
            epsilon=1e-12,
        )

    places = floats("embeddings.position_embeddings.weight")
    if family == "bert":
        places += floats("embeddings.token_type_embeddings.weight")[0]
    words = node("Gather", weights["embeddings.word_embeddings.weight"].astype(np.float16), "ids")
    x = norm(node("Cast", words, to=TensorProto.FLOAT), node("Gather", places, "positions"), "embeddings.LayerNorm")
    stem, parts = _LAYERS[family]
    heads = config.get("n_heads") or config["num_attention_heads"]
    layers = config.get("n_layers") or config["num_hidden_layers"]
    for layer in range(layers):
        query, key, value, out, first_norm, up, down, second_norm = (f"{stem}.{layer}.{part}" for part in parts.split())
        context = linear(x, key), linear(x, value)
        if layer == layers - 1 and head == "token_classifier":  # The last layer need only compute the requested rows.
            x = node("Gather", x, "asked", axis=1)
        attended = node("MultiHeadAttention", linear(x, query), *context, num_heads=heads, domain=_MICROSOFT)
        x = norm(linear(attended, out), x, first_norm)
        activated = node("Gelu", linear(x, up), domain=_MICROSOFT)
        x = norm(linear(activated, down), x, second_norm)
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, [None, "length"]) for name in ("ids", "positions")]
    if head == "token_classifier":
        inputs.append(helper.make_tensor_value_info("asked", TensorProto.INT64, ["count"]))
        result = node("Add", node("MatMul", x, floats("classifier.weight").T), floats("classifier.bias"))
    else:
        result = node("ReduceMean", x, axes=[1], keepdims=0)
    outputs = [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, head, inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_MICROSOFT, 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString())
