"""A model folder: finding it, and reading its files as the data that they are."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cutline.documents import check_format, parse_json, read_note
from cutline.errors import CutlineError, ModelError, cause_of
from cutline.files import sha256_of
from cutline.hub import hub_file, is_hub_name, why_it_failed
from cutline.model.manifest import FIRST_SEALED_FORMAT, MANIFEST_FILE, MODEL_FORMAT, Manifest
from cutline.model.seal import fits, seal_of, staged
from cutline.options import is_large
from cutline.text.vocabulary import Vocabulary

VOCABULARY_FILE = "vocabulary.json"
DECODER_FILE = "decoder.safetensors"
ENCODER_FILE = "encoder.safetensors"
CONFIDENCE_FILE = "confidence.json"
NAMES_FILE, VECTORS_FILE = "names.json", "names.safetensors"
CARD_FILE = "README.md"
ENCODER_GRAPH, START_GRAPH, STEP_GRAPH = "encoder.onnx", "start.onnx", "step.onnx"
GRAPHS = (ENCODER_GRAPH, START_GRAPH, STEP_GRAPH)

DEFAULT_MODEL, SMALL_MODEL = "default", "small"
_SHIPPED = {
    name: Path(__file__).parent.parent / f"{name}_model" for name in (DEFAULT_MODEL, SMALL_MODEL)
}

Models = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""One model, or an ensemble."""

FILLED_LATER = "filled-from-safetensors"
"""What a weightless graph gives as its weights' location."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: Manifest
    vocabulary: Vocabulary
    name: str
    _places: dict[str, Path]

    @classmethod
    def open(cls, model: str | os.PathLike[str]) -> "ModelFolder":
        refuse_if_large(model)
        path = _SHIPPED[str(model)] if is_shipped(model) else Path(model)
        shipped = (name for name, folder in _SHIPPED.items() if folder == path)
        name = next(shipped, Path(os.path.realpath(path)).name)
        if is_on_the_hub(model):
            name, path = str(model), _from_hub(str(model))
        if not os.path.exists(path):
            raise ModelError(f"{path}: no such model folder")
        if not os.path.isfile(path / MANIFEST_FILE):
            cause = f"it has no {MANIFEST_FILE}" if path.is_dir() else "a model is a folder"
            raise ModelError(f"{path}: not a cutline model: {cause}")
        with suppress(ModelError):  # Training may be replacing it at this very moment.
            return cls._read(path, name)
        return cls._read(path, name)

    @classmethod
    def _read(cls, path: Path, name: str) -> "ModelFolder":
        manifest = _read_manifest(_own(path / MANIFEST_FILE))
        checksums = manifest.checksums or {}
        places = {it: _located(path / it, checksums.get(it)) for it in files_of(manifest)}
        try:
            vocabulary = Vocabulary.from_json(read_note(places[VOCABULARY_FILE]))
        except (OSError, ValueError) as error:
            raise ModelError(f"{path / VOCABULARY_FILE}: {cause_of(error)}") from error
        return cls(path, manifest, vocabulary, name, places)

    def file(self, name: str) -> Path:
        place = self._places[name]
        return place if place.exists() else self.path / name

    def graph(self, name: str) -> bytes:
        content = self.file(name).read_bytes()
        if self.path not in _SHIPPED.values():  # Ours are tested, and the check imports onnx.
            check_names_no_file(self.path / name, content, self.manifest.graphs[name])
        return content

    def card(self) -> str:
        if not (path := _own(self.path / CARD_FILE)).is_file():
            return ""
        return path.read_text(encoding="utf-8", errors="replace")

    def size(self) -> int:
        """In bytes, of what it needs to caption."""
        return sum(self.file(name).stat().st_size for name in self._places)

    def check_has_weights(self, purpose: str) -> None:
        if self.manifest.exported:
            raise ModelError(
                f"{self.path}: {purpose} needs the model that training left, not an export of it"
            )

    def check_has_graphs(self) -> None:
        if not self.manifest.graphs:
            raise ModelError(
                f"{self.path}: has no ONNX graphs, since their export failed. `evaluate --backend "
                "torch` runs it, and `train --resume` tries the export again"
            )

    def digest(self) -> str:
        """Short, and the same for every copy of this model."""
        digest = sha256_of(self.file(STEP_GRAPH if self.manifest.exported else DECODER_FILE))
        if self.manifest.names:  # `cutline names` changes nothing else.
            digest = hashlib.sha256(
                (digest + sha256_of(self.file(NAMES_FILE))).encode()
            ).hexdigest()
        return digest[:12]


def is_shipped(model: object) -> bool:
    """A folder named `small` was a model's before one of ours had that name."""
    return model == DEFAULT_MODEL or (model == SMALL_MODEL and not os.path.isdir(SMALL_MODEL))


def refuse_if_large(model: object) -> None:
    if is_large(model):
        raise ModelError(
            f"{model} is a large model, which can caption and teach; explain, export, info "
            "and --from need one of cutline's own, which `train --teacher` makes from it"
        )


def files_of(manifest: Manifest) -> tuple[str, ...]:
    """What a model needs to caption."""
    always = [MANIFEST_FILE, VOCABULARY_FILE]
    if manifest.confidence:
        always.append(CONFIDENCE_FILE)
    if manifest.names:
        always += [NAMES_FILE, VECTORS_FILE]
    if manifest.exported:
        return *always, *GRAPHS
    inside = [ENCODER_FILE] if manifest.encoder.inside else []
    return *always, DECODER_FILE, *inside, *manifest.graphs


def is_on_the_hub(model: str | os.PathLike[str]) -> bool:
    """`owner/name` or `owner/name@revision`. If `owner` is a folder here, it is a mistyped path."""
    if not isinstance(model, str) or not is_hub_name(model.partition("@")[0]):
        return False
    return not os.path.lexists(model.partition("/")[0])


def _from_hub(model: str) -> Path:
    """Only what captions, all from one commit. Without a revision, a copy here is used as it is."""
    name, _, revision = model.partition("@")
    try:
        manifest = hub_file(name, file := MANIFEST_FILE, revision or None, refresh=bool(revision))
        for file in files_of(_read_manifest(manifest)):
            hub_file(name, file, manifest.parent.name)
    except ModelError:
        raise
    except Exception as error:  # The kinds depend on the hub's version and its HTTP client.
        if file != MANIFEST_FILE:
            raise ModelError(
                f"{model}: can't download its {file} ({why_it_failed(error)}); run it again"
            ) from error
        raise ModelError(
            f"{model}: no such model folder, and no such model could be had from the hub "
            f"({why_it_failed(error)})"
        ) from error
    with suppress(Exception):  # It gives the terms, and an export carries it along.
        hub_file(name, CARD_FILE, manifest.parent.name)
    return manifest.parent


def each_of(models: Models) -> list[str | os.PathLike[str]]:
    return [models] if isinstance(models, str | os.PathLike) else list(models)


def open_models(models: Models) -> list[ModelFolder]:
    opened = [ModelFolder.open(model) for model in each_of(models)]
    if not opened:
        raise CutlineError("an ensemble needs at least one model")
    for other in opened[1:]:
        if other.vocabulary != opened[0].vocabulary:
            raise ModelError(
                f"{other.path}: its vocabulary isn't that of {opened[0].path}; an ensemble's "
                "models must be trained on the same captions, with the same text settings"
            )
    return opened


def _own(path: Path) -> Path:
    if path.parent not in _SHIPPED.values():  # Some installers make links of a package's files.
        check_stays_inside(path)
    return path


def _located(path: Path, checksum: str | None) -> Path:
    try:
        for place in (path, staged(path)) if checksum else (path,):
            if fits(_own(place), checksum) if checksum else _own(place).is_file():
                return place
    except OSError as error:
        raise ModelError(f"{path}: {cause_of(error)}") from error
    if not path.is_file():
        raise ModelError(f"{path}: missing from the model")
    raise ModelError(
        f"{path}: cut short, edited, or of another model: its checksum isn't that in "
        f"{MANIFEST_FILE}; copy the model again"
    )


def _read_manifest(path: Path) -> Manifest:
    try:
        stored = parse_json(text := read_note(path))
    except (OSError, ValueError) as error:
        raise ModelError(f"{path}: can't be read as JSON: {cause_of(error)}") from error
    if not isinstance(stored, dict) or stored.get("kind") != "cutline-model":
        raise ModelError(f"{path.parent}: not a cutline model: its {path.name} is something else")
    try:
        check_format(stored.get("format"), "model", MODEL_FORMAT)
        is_sealed = stored["format"] >= FIRST_SEALED_FORMAT or stored.get("seal")
        if is_sealed and stored.get("seal") != seal_of(stored):
            raise ValueError("edited or damaged since it was written; copy the model again")
        manifest = Manifest.model_validate_json(text)
    except ValueError as error:
        raise ModelError(f"{path}: {cause_of(error)}") from error
    if (manifest.graphs or manifest.exported) and set(manifest.graphs) != set(GRAPHS):
        raise ModelError(f"{path}: graphs: expected {', '.join(GRAPHS)}")
    return manifest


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
        if message.external_data:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _external(inner)
