"""The decoders that a recipe can name, and how search drives one."""

from collections.abc import Callable, Sequence
from importlib import import_module

import numpy as np
import torch
from torch import Tensor

from cutline.errors import ModelError, RecipeError, cause_of
from cutline.networks.backbones.backbone import read_tensors
from cutline.networks.comic import Comic
from cutline.networks.decoder import Decoder, DecoderSpec
from cutline.networks.pooling import GridPool
from cutline.networks.show_tell import ShowAttendTell, ShowTell
from cutline.networks.transformer import Transformer
from cutline.recipe import Recipe
from cutline.runtime.folder import DECODER_FILE, ModelFolder
from cutline.runtime.manifest import EncoderRecord
from cutline.runtime.sizes import check_heads
from cutline.search.beam import Hypothesis, search
from cutline.search.plan import Plan
from cutline.search.spelling import Spelling
from cutline.search.state import Indices, Scores, State, Step
from cutline.settings import DecoderSettings

_DECODERS: dict[str, Callable[[DecoderSettings, int, int, int], Decoder]] = {
    "comic": Comic,
    "transformer": Transformer,
    "show-tell": ShowTell,
    "show-attend-tell": ShowAttendTell,
}


def build_decoder(recipe: Recipe, encoder: EncoderRecord, symbols: int) -> Decoder:
    """This imports the class that the recipe names: the caller must know that the user named it."""
    settings = recipe.decoder
    if not settings.is_imported:
        check_heads(settings, encoder.channels)
        return _DECODERS[settings.kind](settings, symbols, encoder.channels, encoder.embedding)
    spec = DecoderSpec(
        symbols=symbols, locations=recipe.encoder.side_of_grid(encoder.grid) ** 2,
        channels=encoder.channels, image_embedding=encoder.embedding,
        **settings.model_dump(include={"hidden", "embedding", "attention", "heads", "dropout"}),
        options=dict(settings.options),
    )  # fmt: skip
    return _imported(settings.kind)(spec)


def trained_decoder(model: ModelFolder) -> Decoder:
    """It too imports the class that the recipe names."""
    manifest, tensors = model.manifest, read_tensors(model.file(DECODER_FILE))
    decoder = build_decoder(manifest.recipe, manifest.encoder, model.vocabulary.symbols)
    try:
        decoder.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(f"{model.path / DECODER_FILE}: doesn't fit its decoder") from error
    return decoder.eval()


def pool_for(recipe: Recipe, encoder: EncoderRecord) -> GridPool:
    """From the grid that the encoder gives to the one that the decoder takes."""
    return GridPool(encoder.grid, recipe.encoder.side_of_grid(encoder.grid))


def stepper(decoder: Decoder) -> Step:
    @torch.inference_mode()
    def step(state: State, symbols: Indices) -> tuple[Scores, Tensor | None, State]:
        on_device = torch.from_numpy(symbols).to(state.hypothesis[0].device)
        scores, attention, state = decoder.step(state, on_device)
        return np.asarray(scores.float().cpu()), attention, state

    return step


@torch.inference_mode()
def search_with(
    decoder: Decoder,
    features: Tensor,
    embedding: Tensor,
    spelling: Spelling,
    plan: Plan,
    names: Sequence[int] = (),
) -> list[list[Hypothesis]]:
    return search(
        stepper(decoder.eval()), decoder.start(features, embedding), spelling, plan, names
    )


def _imported(path: str) -> type[Decoder]:
    module, _, name = path.partition(":")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise RecipeError(
            f"decoder.kind: can't import {path}: {cause_of(error)}; it must be installed, or in a "
            "folder on PYTHONPATH"
        ) from error
    if not (isinstance(found, type) and issubclass(found, Decoder)):
        raise RecipeError(f"decoder.kind: {path} is not a subclass of cutline.extending.Decoder")
    if missing := sorted(found.__abstractmethods__):
        raise RecipeError(f"decoder.kind: {path} has no {' and no '.join(missing)}")
    return found
