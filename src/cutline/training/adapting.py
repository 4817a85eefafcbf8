"""Starting from a trained model, whose vocabulary may have to grow."""

import torch

from cutline.errors import ModelError
from cutline.networks.backbones.backbone import read_tensors
from cutline.networks.decoder import Decoder
from cutline.runtime.folder import DECODER_FILE, ModelFolder
from cutline.training.checkpoint import Origin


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
