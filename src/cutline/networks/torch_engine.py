"""A model folder on torch, for the engine that otherwise runs ONNX Runtime."""

from collections.abc import Sequence

import torch

from cutline.errors import RecipeError
from cutline.images import Pixels
from cutline.inference.compact import CompactEngine, Networks
from cutline.inference.onnx import Array
from cutline.model.folder import ModelFolder
from cutline.networks.decoder import pool_for, stepper, trained_decoder
from cutline.networks.devices import device_named
from cutline.networks.encoder import reload_encoder
from cutline.options import Speed
from cutline.search import State


def torch_engine(
    models: Sequence[ModelFolder], device: str, may_import: str | None
) -> CompactEngine:
    chosen = device_named(device)
    for model in models:
        model.check_has_weights("--backend torch")
    networks = Networks(
        models,
        lambda model, kind, alone: TorchEncoder(model, chosen),
        lambda model, kind: TorchDecoder(model, chosen, may_import),
        lambda open_on: open_on(chosen.type),
        workers=1,  # Torch has threads of its own.
    )
    return CompactEngine.of(networks, Speed())


class TorchEncoder:
    precision = "fp32"

    def __init__(self, model: ModelFolder, device: torch.device) -> None:
        manifest, self._device = model.manifest, device
        self.batch = 4 if device.type == "cpu" else 32
        self.size = manifest.encoder.preprocessing.size
        encoder = reload_encoder(manifest.recipe.encoder, manifest.encoder, model.path)
        self._encoder = encoder.to(self._device)

    @torch.inference_mode()
    def encode(self, pixels: Pixels, alone: bool = False) -> tuple[Array, Array]:
        features, embedding = self._encoder(torch.from_numpy(pixels).to(self._device))
        return features.cpu().numpy(), embedding.cpu().numpy()


class TorchDecoder:
    def __init__(self, model: ModelFolder, device: torch.device, may_import: str | None) -> None:
        self._device = device
        recipe, encoder = model.manifest.recipe, model.manifest.encoder
        if recipe.decoder.is_imported and recipe.decoder.kind != may_import:
            raise RecipeError(
                f"{model.path}: its decoder is the class {recipe.decoder.kind}, and opening a "
                f"model imports no code. If you trust it, add --decoder {recipe.decoder.kind}"
            )
        self._decoder = trained_decoder(model).to(device)
        self._pool = pool_for(recipe, encoder).to(self._device)
        self.step = stepper(self._decoder)

    @torch.inference_mode()
    def start(self, features: Array, embedding: Array) -> State:
        grid, whole = (torch.from_numpy(part).to(self._device) for part in (features, embedding))
        return self._decoder.start(self._pool(grid), whole)
