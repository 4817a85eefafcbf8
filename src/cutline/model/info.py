"""`info`: what a model is, or what a recipe would make."""

import os
from collections.abc import Mapping
from typing import Any

from cutline.arguments import checked
from cutline.errors import CutlineError, RecipeError
from cutline.model.decoders import decoder_parameters
from cutline.model.encoder_files import encoder_size
from cutline.model.folder import DEFAULT_MODEL, ModelFolder
from cutline.recipe import load_recipe
from cutline.text.codes import SIZED_BY_THE_CORPUS


@checked
def info(
    model: str | os.PathLike[str] | None = None,
    *,
    recipe: str | os.PathLike[str] | None = None,
    words: int | None = None,
    settings: Mapping[str, object] | None = None,
) -> dict[str, Any]:
    """Describe a model, the default one if nothing is given, or else a recipe. Fetches no weights.

    `words` is the vocabulary's size as the papers count it, with its special tokens.
    """
    if recipe is None and words is None and not settings:
        return _of_model(ModelFolder.open(DEFAULT_MODEL if model is None else model))
    if model is not None:
        raise CutlineError("give a model, or else --recipe with --words and --set, but not both")
    chosen = load_recipe(recipe or "default").updated(settings or {})
    is_open = (code := chosen.text.code) in SIZED_BY_THE_CORPUS
    if words is None and is_open:
        raise RecipeError(f"--words: a {code} model's size depends on how many {code}s it has")
    if words is not None and words < 4:
        raise RecipeError(f"--words: {words} leaves no word beside start, end and unknown")
    encoder = encoder_size(chosen.encoder)
    symbols = words if words and is_open else chosen.text.base + 2
    return {
        "decoder_parameters": decoder_parameters(
            chosen.decoder, symbols, encoder.channels, chosen.width_read(encoder.embedding)
        ),
        "encoder_parameters": encoder.parameters,
        "symbols": symbols,
        "words": words,
        "encoder": chosen.encoder.name,
        "recipe": chosen.flat(),
    }


def _of_model(model: ModelFolder) -> dict[str, Any]:
    manifest = model.manifest
    return {
        "decoder_parameters": manifest.decoder_parameters,
        "encoder_parameters": manifest.encoder.parameters,
        "symbols": model.vocabulary.symbols,
        "words": model.vocabulary.size + 3,
        "encoder": manifest.encoder.name,
        "recipe": manifest.recipe.flat(),
        "path": str(model.path),
        "format": manifest.format,
        "exported": manifest.exported and manifest.exported.model_dump(exclude={"encoder_sha256"}),
        "bytes": model.size(),
        "data": [record.model_dump() for record in manifest.data],
        "training": manifest.training.model_dump(mode="json"),
        "scores": manifest.scores,
        "names": manifest.names,
        "confidence": manifest.confidence or "uncalibrated",
    }
