"""Tracing a module into an ONNX graph that holds no weights, only their safetensors keys."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from onnxscript.optimizer import optimize
from torch import Tensor, nn

from cutline.runtime.references import FILLED_LATER

# Both are read by every ONNX Runtime that we support.
_OPSET = 18
_IR_VERSION = 9


@dataclass(frozen=True)
class Graph:
    content: bytes
    weights: tuple[str, ...]

    @classmethod
    def of(cls, content: bytes) -> "Graph":
        tensors = onnx.load_from_string(content).graph.initializer
        return cls(content, tuple(tensor.name for tensor in tensors if tensor.external_data))


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings are about its own insides, and no user can act on them."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(),
            redirect_stderr(lost := io.StringIO()),
            redirect_stdout(lost),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)


@_quiet()
def trace(
    module: nn.Module,
    inputs: dict[str, Tensor],
    dynamic: Sequence[Any],
    outputs: list[str],
    keys: Mapping[str, str],
) -> Graph:
    """`keys` gives the file's key for a tensor's name in the module. Others stay in the graph."""
    program = torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=tuple(dynamic),
        opset_version=_OPSET,
        dynamo=True,
        optimize=False,  # It would fold weights into new tensors that no file holds.
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    # Disguised as inputs, the weights are safe from the optimiser.
    weights = _weights_to_inputs(model.graph, keys)
    model = optimize(model)
    _inputs_to_references(model.graph, weights)
    _name_axes(model.graph)
    _drop_provenance(model)
    return Graph.of(model.SerializeToString())


def _weights_to_inputs(graph: onnx.GraphProto, keys: Mapping[str, str]) -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = {}
    renamed: dict[str, str] = {}
    for at in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[at]
        if (key := keys.get(tensor.name)) is not None:
            renamed[tensor.name], shapes[key] = key, list(tensor.dims)
            del graph.initializer[at]
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for key, shape in shapes.items():
        graph.input.append(onnx.helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, shape))
    return shapes


def _inputs_to_references(graph: onnx.GraphProto, shapes: dict[str, list[int]]) -> None:
    del graph.input[len(graph.input) - len(shapes) :]
    used = sorted(shapes.keys() & {name for node in graph.node for name in node.input})
    for key in used:
        tensor = graph.initializer.add(name=key, dims=shapes[key], data_type=onnx.TensorProto.FLOAT)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=FILLED_LATER)


def _name_axes(graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.output):
        for axis, name in zip(
            value.type.tensor_type.shape.dim, ("images", "hypotheses"), strict=False
        ):
            if axis.dim_param:
                axis.dim_param = name


def _drop_provenance(model: onnx.ModelProto) -> None:
    """The exporter notes stack traces, with local paths, all over the graph."""
    graph = model.graph
    model.ir_version = _IR_VERSION
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
