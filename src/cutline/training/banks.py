"""The bank that a run trains with: a model's own, or the everyday names, embedded once."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from cutline.errors import ModelError, RecipeError
from cutline.events import Listener
from cutline.files import cache_folder, cache_root, write_whole
from cutline.model.encoder_files import shape_of
from cutline.model.encoders import family_of
from cutline.model.folder import DEFAULT_MODEL, ModelFolder
from cutline.model.manifest import MANIFEST_FILE, EncoderRecord
from cutline.names.bank import Bank, Floats
from cutline.names.lists import everyday
from cutline.networks.text_encoder import embed_texts
from cutline.recipe import Recipe
from cutline.training.checkpoint import Origin


def bank_for(
    recipe: Recipe, encoder: EncoderRecord, origin: Origin | None, folder: Path, listener: Listener
) -> Bank | None:
    """A resumed run takes the copy in its own folder, and the source only if that is damaged."""
    if origin is None and not recipe.names.bank:
        return None
    damage = None
    if (folder / MANIFEST_FILE).exists():
        try:
            return Bank.of(ModelFolder.open(folder))
        except ModelError as error:
            damage = error
    try:
        return (
            _inherited(recipe, origin) if origin else _named(recipe.names.bank, encoder, listener)
        )
    except ModelError as error:
        if damage is None:
            raise
        raise damage from error


def _named(source: str, encoder: EncoderRecord, listener: Listener) -> Bank:
    if source == "everyday":
        if not (family := family_of(shape_of(encoder))) or not family.knows_text:
            raise RecipeError(f"names.bank: it needs a SigLIP encoder, and {encoder.name} is none")
        return everyday_bank(encoder, listener)
    model = ModelFolder.open(source)
    if (bank := Bank.of(model)) is None:
        raise RecipeError(f"names.bank: {source} has none; take {DEFAULT_MODEL} or everyday")
    if (theirs := model.manifest.encoder.name) != encoder.name:
        raise RecipeError(f"names.bank: {source}'s goes with {theirs}, not with {encoder.name}")
    return bank


def _inherited(recipe: Recipe, origin: Origin) -> Bank | None:
    try:
        model = ModelFolder.open(Path(origin.path))
    except ModelError:
        if recipe.names.bank and Path(origin.path, MANIFEST_FILE).exists():
            raise  # It is damaged, and not gone.
    else:
        if model.digest() == origin.digest:  # An upgrade may have put another in its place.
            return Bank.of(model)
    if recipe.names.bank:
        raise ModelError(f"{origin.path}: the run needs the names of the model that was there")
    return None


def everyday_bank(encoder: EncoderRecord, listener: Listener) -> Bank:
    draft = everyday()
    vectors = _embedded([*draft.name_prompts, *draft.way_prompts], encoder, listener)
    names, ways = np.split(vectors, [len(draft.names)])
    return Bank.of_vectors(draft.listing(), names, ways, centre=names.mean(axis=0))


def _embedded(prompts: Sequence[str], encoder: EncoderRecord, listener: Listener) -> Floats:
    """Through the cache, so that an edit of the lists costs seconds."""
    name = hashlib.sha256(f"{encoder.name}@{encoder.revision}".encode()).hexdigest()[:16]
    path, known = cache_root() / "names" / f"{name}.safetensors", {}
    with suppress(OSError, SafetensorError):
        known = load_file(path)
    if missing := [it for it in dict.fromkeys(prompts) if it not in known]:
        known |= zip(
            missing, embed_texts(missing, encoder, listener).astype(np.float16), strict=True
        )
        with suppress(OSError):
            cache_folder("names")
            write_whole(path, save(known))
    return np.stack([known[it] for it in prompts]).astype(np.float32)
