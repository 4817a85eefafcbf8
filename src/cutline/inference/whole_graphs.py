"""A model's three graphs with their weights inside, stored as narrowly as was asked."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cutline.errors import ModelError, cause_of
from cutline.inference.onnx import Array, open_session, read_weights
from cutline.inference.onnx_encoder import Form, NotRebuiltError, TracedEncoder, rebuilt
from cutline.model.folder import DECODER_FILE, ENCODER_GRAPH, START_GRAPH, STEP_GRAPH, ModelFolder

# Smaller tensors save nothing, and are the norms and biases that rounding harms most.
_SMALLEST_ROUNDED = 4096


def whole_graphs(model: ModelFolder, *, int8: bool, fast: bool, web: bool) -> dict[str, bytes]:
    """By file name."""
    graphs = {}
    for name in (START_GRAPH, STEP_GRAPH, ENCODER_GRAPH):
        try:
            if name == ENCODER_GRAPH:
                graphs[name] = _encoder(TracedEncoder.of(model), int8, fast, web)
            else:
                weights = read_weights(model.file(DECODER_FILE), model.manifest.graphs[name])
                filled = _filled(model.graph(name), weights)
                graphs[name] = _narrowed(filled, int8)
            open_session(graphs[name])
        except ModelError:
            raise
        except Exception as error:  # Those of protobuf, onnx and ONNX Runtime share no other base.
            raise ModelError(
                f"{model.path / name}: can't be exported: {cause_of(error)}"
            ) from error
    return graphs


def input_size(encoder: bytes) -> int:
    return int(
        onnx.load_from_string(encoder).graph.input[0].type.tensor_type.shape.dim[1].dim_value
    )


def _encoder(traced: TracedEncoder, int8: bool, fast: bool, web: bool) -> bytes:
    if traced.layout:
        with suppress(NotRebuiltError):
            # Rounding activations magnifies the last bits in which WebAssembly's sums differ from
            # a processor's, so a site only stores its weights in int8, and computes in float32.
            return _narrowed(rebuilt(traced, Form(int8 and not web, fast)), int8)
    if fast:
        raise traced.cannot("--fast")
    return _narrowed(_filled(traced.graph, traced.read_weights()), int8)


def _filled(graph: bytes, weights: Mapping[str, Array]) -> bytes:
    model = onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        if tensor.external_data:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
    content: bytes = model.SerializeToString()
    return content


def _narrowed(graph: bytes, int8: bool) -> bytes:
    """Large weights in int8, or in float16 where that is exact. They are widened on loading."""
    model = onnx.load_from_string(graph)
    widening, scales = [], []
    for tensor in model.graph.initializer:
        name, is_float = tensor.name, tensor.data_type == onnx.TensorProto.FLOAT
        if not is_float or np.prod(tensor.dims) < _SMALLEST_ROUNDED:
            continue
        values, cast = numpy_helper.to_array(tensor), name
        if int8 and values.ndim > 1 and (rounded := _in_int8(values)):
            (stored, scale), cast = rounded, f"{name}.unscaled"
            scales.append(numpy_helper.from_array(scale, f"{name}.scale"))
        elif np.abs(values).max() < 2**15 and (values.astype(np.float16) == values).all():
            stored = values.astype(np.float16)
        else:
            continue
        tensor.CopyFrom(numpy_helper.from_array(stored, f"{name}.stored"))
        widening.append(helper.make_node("Cast", [tensor.name], [cast], to=onnx.TensorProto.FLOAT))
        if cast != name:
            widening.append(helper.make_node("Mul", [cast, scales[-1].name], [name]))
    nodes = [*widening, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(scales)
    content: bytes = model.SerializeToString()
    return content


def _in_int8(values: Array) -> tuple[Array, Array] | None:
    """With a scale for each slice along the first axis or the last, whichever is closer.

    None for what isn't weights, but a mask or a pooling matrix that must stay exact.
    """
    if not np.isfinite(values).all() or np.count_nonzero(values) < values.size / 4:
        return None
    choices = []
    for axis in (0, values.ndim - 1):
        others = tuple(other for other in range(values.ndim) if other != axis)
        scale = (np.abs(values).max(axis=others, keepdims=True) / 127).clip(min=1e-30)
        choices.append((np.rint(values / scale).astype(np.int8), scale))
    return min(choices, key=lambda it: np.square(it[0] * it[1] - values).sum())
