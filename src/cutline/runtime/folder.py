"""A model folder: finding it, and reading its files as the data that they are."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from cutline.errors import CutlineError, ModelError, cause_of
from cutline.hub import hub_file, is_hub_name, why_it_failed
from cutline.runtime.manifest import EXPORT_FORMAT, MODEL_FORMAT, Manifest
from cutline.storage import sha256_of
from cutline.text.vocabulary import Vocabulary

MANIFEST_FILE = "model.json"
VOCABULARY_FILE = "vocabulary.json"
DECODER_FILE = "decoder.safetensors"
ENCODER_FILE = "encoder.safetensors"
CONFIDENCE_FILE = "confidence.json"
CARD_FILE = "README.md"
ENCODER_GRAPH, START_GRAPH, STEP_GRAPH = "encoder.onnx", "start.onnx", "step.onnx"
GRAPHS = (ENCODER_GRAPH, START_GRAPH, STEP_GRAPH)

DEFAULT_MODEL = "default"
_DEFAULT_FOLDER = Path(__file__).parent.parent / "default_model"

Models = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""One model, or an ensemble."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    manifest: Manifest
    vocabulary: Vocabulary
    name: str

    @classmethod
    def open(cls, model: str | os.PathLike[str]) -> "ModelFolder":
        path = _DEFAULT_FOLDER if model == DEFAULT_MODEL else Path(model)
        name = DEFAULT_MODEL if path == _DEFAULT_FOLDER else path.resolve().name
        if is_on_the_hub(model):
            name, path = str(model), _from_hub(str(model))
        if not path.exists():
            raise ModelError(f"{path}: no such model folder")
        if not (path / MANIFEST_FILE).is_file():
            cause = f"it has no {MANIFEST_FILE}" if path.is_dir() else "a model is a folder"
            raise ModelError(f"{path}: not a cutline model: {cause}")
        manifest = _read_manifest(path / MANIFEST_FILE)
        for file in files_of(manifest):
            if not (path / file).is_file():
                raise ModelError(f"{path / file}: missing from the model")
        try:
            vocabulary = Vocabulary.from_json((path / VOCABULARY_FILE).read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise ModelError(f"{path / VOCABULARY_FILE}: {cause_of(error)}") from error
        return cls(path, manifest, vocabulary, name)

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
        return sha256_of(self.path / (STEP_GRAPH if self.manifest.exported else DECODER_FILE))[:12]


def files_of(manifest: Manifest) -> tuple[str, ...]:
    """What a model needs to caption."""
    always = [MANIFEST_FILE, VOCABULARY_FILE, *[CONFIDENCE_FILE] * bool(manifest.confidence)]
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
        manifest = hub_file(name, MANIFEST_FILE, revision or None, refresh=bool(revision))
        for file in files_of(_read_manifest(manifest)):
            hub_file(name, file, manifest.parent.name)
    except ModelError:
        raise
    except Exception as error:  # The kinds depend on the hub's version and its HTTP client.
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


def _read_manifest(path: Path) -> Manifest:
    try:
        text = path.read_text(encoding="utf-8-sig")
        stored = json.loads(text)
    except (OSError, ValueError) as error:
        raise ModelError(f"{path}: can't be read as JSON: {cause_of(error)}") from error
    if not isinstance(stored, dict) or stored.get("kind") != "cutline-model":
        raise ModelError(f"{path.parent}: not a cutline model: its {path.name} is something else")
    if stored.get("format") not in (MODEL_FORMAT, EXPORT_FORMAT):
        raise ModelError(
            f"{path}: model format {stored.get('format')!r}, but this cutline reads up to "
            f"{EXPORT_FORMAT}; upgrade cutline"
        )
    try:
        manifest = Manifest.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ModelError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
    if (manifest.graphs or manifest.exported) and set(manifest.graphs) != set(GRAPHS):
        raise ModelError(f"{path}: graphs: expected {', '.join(GRAPHS)}")
    return manifest
