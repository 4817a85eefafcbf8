"""What a stranger's model might point at outside its folder: by a link, or from within a graph."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from cutline.errors import ModelError, cause_of

FILLED_LATER = "filled-from-safetensors"
"""What a weightless graph gives as its weights' location."""


def check_stays_inside(path: Path) -> None:
    folder, target = (Path(os.path.realpath(it)) for it in (path.parent, path))
    allowed = [folder]
    if folder.parent.name == "snapshots":  # The hub's cache links to its store of contents.
        allowed += [above / "blobs" for above in folder.parents[1:3]]
    if not any(map(target.is_relative_to, allowed)):
        raise ModelError(f"{path}: a link that leads out of the folder; put a copy in its place")


def check_names_no_file(path: Path, graph: bytes, filled: Collection[str]) -> None:
    """ONNX Runtime would read any file that a tensor names, even of a graph given as bytes."""
    if b"location" not in graph:
        return
    import onnx

    try:
        model = onnx.load_from_string(graph)
    except Exception as error:  # Protobuf's errors differ by its implementation.
        raise ModelError(f"{path}: not an ONNX graph: {cause_of(error)}") from error
    for tensor in model.graph.initializer:
        if tensor.name in filled and [it.value for it in tensor.external_data] == [FILLED_LATER]:
            tensor.ClearField("external_data")
    if outside := next(_external(model), None):
        raise ModelError(f"{path}: its tensor {outside.name!r:.80} names another file")


def _external(message: Any) -> Iterator[Any]:
    """Tensors also lie in attributes, inner graphs and functions."""
    if hasattr(message, "external_data"):
        yield from [message] * bool(message.external_data)
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _external(inner)
