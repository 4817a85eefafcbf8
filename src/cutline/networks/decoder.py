"""What every decoder is: a start, a step, and a pass over whole captions for training."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cutline.errors import ModelError, RecipeError, cause_of
from cutline.model.decoders import DECODERS
from cutline.model.folder import DECODER_FILE, ModelFolder
from cutline.model.manifest import EncoderRecord
from cutline.networks.backbones import read_tensors
from cutline.networks.layers import GridPool
from cutline.recipe import Recipe
from cutline.search import Hypothesis, Indices, Scores, State, Step
from cutline.search.beam import search
from cutline.search.plan import Plan
from cutline.search.rules import Spelling


@dataclass(frozen=True, kw_only=True)
class DecoderSpec:
    """What a decoder of one's own is built from."""

    symbols: int
    """V"""
    locations: int
    """L"""
    channels: int
    """r, of the features."""
    image_embedding: int
    """z"""
    hidden: int
    embedding: int
    attention: int
    heads: int
    dropout: float
    options: Mapping[str, bool | int | float | str] = field(default_factory=dict)
    """The recipe's `[decoder.options]`."""


class Captions(NamedTuple):
    """A batch's captions, longest first, packed step by step so that none is padded."""

    images: Tensor
    """(C,): the image in the batch that each caption describes."""
    inputs: Tensor
    """Every caption's first input symbol, then the second of those that have one, and so on."""
    targets: Tensor
    """The symbol that follows each input."""
    running: list[int]
    """How many captions are still running at each step."""


class Decoder(nn.Module, ABC):
    @abstractmethod
    def start(self, features: Tensor, embedding: Tensor) -> State:
        """From the encoder's features (B, L, r) and embedding (B, z)."""

    @abstractmethod
    def step(self, state: State, symbols: Tensor) -> tuple[Tensor, Tensor | None, State]:
        """symbols (B, N) → log-probabilities (B, N, V), attention (B, N, g, L), the next state."""

    def forward(
        self, features: Tensor, embedding: Tensor, captions: Captions
    ) -> tuple[Tensor, Tensor | None]:
        """Logits for each input, and each caption's attention summed over its steps (C, g, L)."""
        state = for_each_caption(self.start(features, embedding), captions)
        scores, attended = [], []
        for symbols in captions.inputs[:, None].split(captions.running):
            own, weights, state = self.step(still_running(state, len(symbols)), symbols)
            scores.append(own[:, 0])
            attended.append(weights)
        return torch.cat(scores), summed_over_steps(attended)

    def _state_names(self, state: State) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """What the exported graphs call the parts of each side of the state."""
        return (
            tuple(f"image_{at}" for at in range(len(state.image))),
            tuple(f"hypothesis_{at}" for at in range(len(state.hypothesis))),
        )

    def _counted_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def for_each_caption(state: State, captions: Captions) -> State:
    """From here on each caption is an "image" with one hypothesis."""
    return State(*(tuple(it.index_select(0, captions.images) for it in side) for side in state))


def still_running(state: State, captions: int) -> State:
    if captions == len(state.hypothesis[0]):
        return state
    return State(*(tuple(part[:captions] for part in side) for side in state))


def summed_over_steps(attended: list[Tensor | None]) -> Tensor | None:
    weights = [step[:, 0] for step in attended if step is not None]
    return nn.utils.rnn.pad_sequence(weights).sum(dim=1) if weights else None


def build_decoder(recipe: Recipe, encoder: EncoderRecord, symbols: int) -> Decoder:
    """This imports the class that the recipe names: the caller must know that the user named it."""
    settings, embedding = recipe.decoder, recipe.width_read(encoder.embedding)
    if not settings.is_imported:
        family, sizes = DECODERS[settings.kind], (symbols, encoder.channels, embedding)
        family.parameters(settings, *sizes)  # It refuses sizes that don't go together.
        decoder: Decoder = resolve_name(family.network)(settings, *sizes)
        return decoder
    spec = DecoderSpec(
        symbols=symbols, locations=recipe.encoder.side_of_grid(encoder.grid) ** 2,
        channels=encoder.channels, image_embedding=embedding,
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
