"""The weights that a run changes, and those of the model that it may start from."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cutline.errors import ModelError, RecipeError
from cutline.model.folder import DECODER_FILE, ModelFolder
from cutline.networks.backbones import read_tensors
from cutline.networks.decoder import Decoder
from cutline.networks.encoder import Encoder, digest_of
from cutline.networks.layers import GridPool
from cutline.networks.tracing import is_weight
from cutline.recipe import Recipe
from cutline.training.checkpoint import Origin
from cutline.training.optimisers import ENCODER_PREFIX

Tensors = dict[str, Tensor]


def parameters_to_tune(
    encoder: Encoder, pool: GridPool, trial: Decoder, recipe: Recipe
) -> dict[str, nn.Parameter]:
    """Those of the encoder's last stages that reach a decoder like `trial`.

    GoogLeNet's last stage, for one, makes only the embedding, which a decoder may not read.
    """
    if not recipe.fine_tune.epochs:
        return {}
    stages, own = recipe.fine_tune.encoder_stages, len(encoder.backbone.stages())
    if stages != "all" and stages > own:
        raise RecipeError(f"fine_tune.encoder_stages: the encoder has only {own}, not {stages}")
    tunable = encoder.tunable(own if stages == "all" else stages)
    for parameter in tunable.values():
        parameter.requires_grad_(True)
    size, symbol = encoder.record.preprocessing.size, torch.zeros(1, 1, dtype=torch.int64)
    features, embedding = encoder(torch.zeros(1, size, size, 3, dtype=torch.uint8))
    embedding = nn.functional.pad(embedding, (0, recipe.width_read(z := embedding.shape[1]) - z))
    state = trial.step(trial.start(pool(features), embedding), symbol)[2]
    torch.autograd.backward(trial.step(state, symbol)[0].sum())
    reached = {key: parameter for key, parameter in tunable.items() if parameter.grad is not None}
    encoder.requires_grad_(False).zero_grad()
    if not reached:
        raise RecipeError("fine_tune.encoder_stages: the decoder reads nothing of them; tune more")
    return reached


class Weights:
    def __init__(
        self, decoder: Decoder, encoder: Encoder, tuned: Mapping[str, nn.Parameter]
    ) -> None:
        self.decoder, self._encoder = decoder, encoder
        self._tuned = {ENCODER_PREFIX + key: parameter for key, parameter in tuned.items()}
        self._untouched = digest_of(*tuned.values())

    def to_train(self, with_encoder: bool) -> dict[str, nn.Parameter]:
        for parameter in self._tuned.values():
            parameter.requires_grad_(with_encoder)
        named = dict(self.decoder.named_parameters()) | self._tuned
        return {key: parameter for key, parameter in named.items() if parameter.requires_grad}

    def current(self) -> Tensors:
        return {**self.decoder.state_dict(), **self._tuned}

    def to_keep(self) -> Tensors:
        """A copy, as precise as a model folder holds it."""
        tuned = {key: it.detach().to("cpu", copy=True) for key, it in self._tuned.items()}
        return as_shipped(self.decoder.state_dict()) | tuned

    @torch.no_grad()
    def load(self, tensors: Mapping[str, Tensor]) -> None:
        self.decoder.load_state_dict(self._decoders(tensors))
        for key in self._tuned.keys() & tensors.keys():
            self._tuned[key].copy_(tensors[key])

    def apart(self, kept: Mapping[str, Tensor]) -> tuple[Tensors, Tensors]:
        """All of the decoder's, and all of the encoder's."""
        tuned = {key.removeprefix(ENCODER_PREFIX): kept[key] for key in self._tuned}
        return self._decoders(kept), self._encoder.backbone.network.state_dict() | tuned

    def encoder_hash(self) -> str:
        """The hash of the encoder's file until fine-tuning changes it, so its cache serves."""
        original, now = self._encoder.record.sha256, digest_of(*self._tuned.values())
        changed = hashlib.sha256((original + now).encode()).hexdigest()
        return original if now == self._untouched else changed

    def _decoders(self, tensors: Mapping[str, Tensor]) -> Tensors:
        return {key: it for key, it in tensors.items() if not key.startswith(ENCODER_PREFIX)}


def origin_of(model: ModelFolder) -> Origin:
    path, manifest = model.path.resolve(), model.manifest
    return Origin(
        name=model.name,
        path=str(path),
        digest=model.digest(),
        encoder=manifest.encoder,
        data=manifest.data,
    )


@torch.no_grad()
def start_from(model: ModelFolder, decoder: Decoder, symbols: int) -> None:
    """Load the model's weights. Wherever an axis counts symbols, the new ones follow the old."""
    stored, own = read_tensors(model.file(DECODER_FILE)), decoder.state_dict()
    stored = {key: own[key] for key, _ in decoder.named_buffers() if key in own} | stored
    known = model.vocabulary.symbols
    misfit = ModelError(f"{model.path / DECODER_FILE}: doesn't fit its own recipe")
    if stored.keys() != own.keys():
        raise misfit
    for key, tensor in own.items():
        old = stored[key]
        if old.shape == tensor.shape:
            tensor.copy_(old)
            continue
        sizes = list(zip(old.shape, tensor.shape, strict=False))
        grown = [axis for axis, (before, now) in enumerate(sizes) if before != now]
        if old.ndim != tensor.ndim or [sizes[axis] for axis in grown] != [(known, symbols)]:
            raise misfit
        (axis,) = grown
        tensor.narrow(axis, 0, known).copy_(old)
        # A new symbol starts out as an average one, so that it upsets no known caption.
        tensor.narrow(axis, known, symbols - known).add_(old.float().mean(axis, keepdim=True))


def as_shipped(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A copy of a decoder's weights, in half precision."""
    return {
        key: it.to("cpu", torch.float16 if is_weight(it) else it.dtype, copy=True).contiguous()
        for key, it in weights.items()
    }
