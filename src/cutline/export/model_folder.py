"""Writing a model folder."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from cutline.export.card import is_unedited, model_card
from cutline.export.graphs import is_weight
from cutline.export.tracing import Graph
from cutline.runtime.confidence import Confidence
from cutline.runtime.folder import (
    CARD_FILE,
    CONFIDENCE_FILE,
    DECODER_FILE,
    ENCODER_FILE,
    VOCABULARY_FILE,
)
from cutline.runtime.manifest import Manifest
from cutline.runtime.seal import write_sealed
from cutline.storage import write_whole
from cutline.text.vocabulary import Vocabulary


def as_shipped(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A copy of a decoder's weights, in half precision."""
    return {
        key: it.to("cpu", torch.float16 if is_weight(it) else it.dtype, copy=True).contiguous()
        for key, it in weights.items()
    }


def write_model(
    folder: Path,
    manifest: Manifest,
    vocabulary: Vocabulary,
    decoder: Mapping[str, Tensor],
    encoder: Mapping[str, Tensor],
    graphs: Mapping[str, Graph],
    confidence: Confidence | None,
) -> None:
    files = {name: graph.content for name, graph in graphs.items()}
    files |= {
        VOCABULARY_FILE: vocabulary.to_json().encode(),
        DECODER_FILE: save(as_shipped(decoder)),
    }
    if confidence is not None:
        files[CONFIDENCE_FILE] = confidence.to_json()
    if manifest.encoder.inside:
        # In full precision: fine-tuning's changes are smaller than half precision's steps.
        content = save({key: it.cpu().contiguous().clone() for key, it in encoder.items()})
        record = manifest.encoder.model_copy(update={"sha256": hashlib.sha256(content).hexdigest()})
        manifest, files[ENCODER_FILE] = manifest.model_copy(update={"encoder": record}), content
    write_sealed(folder, manifest, files)
    if not (card := folder / CARD_FILE).exists() or is_unedited(card.read_bytes()):
        write_whole(card, model_card(manifest, vocabulary))
