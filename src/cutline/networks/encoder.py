"""The image encoder: pixels in, a grid of features and one embedding out."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from cutline.errors import CutlineError, ModelError, RecipeError, cause_of
from cutline.files import cache_root, sha256_of
from cutline.model.encoder_files import WEIGHTS_FILE, EncoderSource, weights_of
from cutline.model.encoders import SMALL_ENCODER, family_of, known_encoder
from cutline.model.manifest import EncoderRecord, Preprocessing
from cutline.networks.backbones import Backbone, read_tensors
from cutline.networks.backbones.timm_model import timm_config, timm_hub_name
from cutline.networks.layers import GridPool
from cutline.recipe import SHARED_GRID, EncoderSettings


class Encoder(nn.Module):
    """A backbone with its crop, normalisation and pooling, so that callers need none of them.

    It is always in evaluation mode: fine-tuning keeps batch norm's statistics, which a batch of a
    few pictures would spoil.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, backbone: Backbone, side: int, record: EncoderRecord, file_keys: Mapping[str, str]
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.pool = GridPool(side, record.grid)
        self.record = record
        self.file_keys = file_keys
        """For each of the backbone's tensors, its key in the file that will fill the graph."""
        self.register_buffer("mean", 255 * torch.tensor(record.preprocessing.mean))
        self.register_buffer("std", 255 * torch.tensor(record.preprocessing.std))
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """(B, S, S, 3) bytes → features (B, L, r) and an embedding (B, z)."""
        if (crop := self.record.preprocessing.crop) and (
            first := (pixels.shape[1] - crop) // 2
        ) >= 0:
            pixels = pixels[:, first : first + crop, first : first + crop]
        normalised = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        features, embedding = self.backbone(normalised)
        return self.pool(features), embedding

    def tunable(self, stages: int) -> dict[str, nn.Parameter]:
        """The parameters of the last stages, by their names in the backbone."""
        later = self.backbone.stages()[-stages:]
        chosen = {id(parameter) for stage in later for parameter in stage}
        return {key: it for key, it in self.backbone.network.named_parameters() if id(it) in chosen}


def digest_of(*tensors: Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(repr(tensor.shape).encode())
        digest.update(tensor.detach().float().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()


def load_encoder(settings: EncoderSettings, will_change: bool = False) -> Encoder:
    """An encoder that `will_change` is stored inside its model, not referred to."""
    try:
        source, config = _described(_source_named(settings.name))
        if settings.weights:
            weights = Path(settings.weights).expanduser()
        elif (known := known_encoder(source.name)) and known.url:
            weights = _downloaded(source.name, known.url)
        else:
            source = source.pinned_to(weights := source.fetch(WEIGHTS_FILE))
    except ModelError as error:
        if known_encoder(settings.name) == known_encoder(SMALL_ENCODER):
            raise
        raise ModelError(
            f"encoder.name: {error}. Or take another encoder, such as "
            f"encoder.name={SMALL_ENCODER} or encoder.name=resnet-50"
        ) from error
    inside = will_change or bool(settings.weights) or config is None
    return _built(settings, source, config, weights, inside)


def reload_encoder(
    settings: EncoderSettings, record: EncoderRecord, folder: Path, will_change: bool = False
) -> Encoder:
    """The very encoder of the model in `folder`."""
    source = EncoderSource(record.name, record.revision)
    config = json.loads(record.config) if record.config else _described(source)[1]
    return _built(
        settings, source, config, weights_of(record, folder), will_change or record.inside
    )


def _source_named(name: str) -> EncoderSource:
    return EncoderSource.named(name, in_timm=timm_hub_name)


def _described(source: EncoderSource) -> tuple[EncoderSource, dict[str, Any] | None]:
    if (known := known_encoder(source.name)) and known.url:
        return source, None
    if source.name.startswith("timm/") and (listed := timm_config(source.name.partition("/")[2])):
        return source, listed
    config, source = source.read_config()
    return source, config


def _downloaded(name: str, url: str) -> Path:
    path = cache_root() / "encoders" / name / url.rpartition("/")[2]
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), path.stem.partition("-")[2])
        except (OSError, RuntimeError) as error:
            raise ModelError(
                f"can't download the encoder {name} ({cause_of(error)[:120]}). On any machine, "
                f"fetch {url} and put it here at {path}"
            ) from error
    return path


def _built(
    settings: EncoderSettings,
    source: EncoderSource,
    config: dict[str, Any] | None,
    weights: Path,
    inside: bool,
) -> Encoder:
    size, tensors = settings.image_size, read_tensors(weights)
    backbone = _backbone(settings, config, tensors, weights)
    side, channels, embedding = _probe(backbone.eval(), settings)
    grid = settings.side_of_grid(side)
    if grid > side:
        raise RecipeError(f"encoder.grid: {grid} is finer than the encoder's own {side}")

    own = {k: it for k, it in backbone.network.state_dict().items() if it.is_floating_point()}
    file_keys = None if inside else _keys_by_value(own, tensors)
    record = EncoderRecord(
        name=source.name,
        revision=source.revision,
        sha256=sha256_of(weights),
        inside=file_keys is None,
        config=json.dumps(config) if file_keys is None else None,
        parameters=sum(parameter.numel() for parameter in backbone.parameters()),
        channels=channels,
        embedding=embedding,
        grid=min(side, max(grid, SHARED_GRID)),
        preprocessing=Preprocessing(
            size=size + settings.margin,
            crop=size if settings.margin else None,
            mean=backbone.mean,
            std=backbone.std,
        ),
        early_layer=backbone.early_layer,
    )
    return Encoder(backbone, side, record, file_keys or {key: key for key in own})


def _backbone(
    settings: EncoderSettings, config: dict[str, Any] | None, tensors: dict[str, Tensor], path: Path
) -> Backbone:
    try:
        if (family := family_of(config or {})) is None:
            raise ValueError("it is of no family that cutline knows")
        backbone: Backbone = resolve_name(family.backbone)(config, settings, tensors, path)
    except CutlineError:
        raise
    except Exception as error:  # The configuration is anyone's, and the libraries trust it.
        raise ModelError(f"{path}: its configuration can't be built: {cause_of(error)}") from error
    return backbone


@torch.no_grad()
def _probe(backbone: Backbone, settings: EncoderSettings) -> tuple[int, int, int]:
    size = settings.image_size
    try:
        features, embedding = backbone(torch.zeros(1, 3, size, size))
    except RuntimeError as error:
        raise RecipeError(f"encoder.image_size: {size} is too small for the encoder") from error
    if features.ndim != 3 or (side := math.isqrt(features.shape[1])) ** 2 != features.shape[1]:
        raise RecipeError(f"encoder.name: {settings.name} gives no square grid of features")
    return side, features.shape[2], embedding.shape[1]


def _keys_by_value(own: Mapping[str, Tensor], file: Mapping[str, Tensor]) -> dict[str, str] | None:
    """Libraries rename a file's tensors as they load it, so names prove nothing here.

    None if the file can't fill the graph: it lacks a tensor, or has it in a type that NumPy lacks.
    """
    readable = (key for key in sorted(file) if file[key].dtype in (torch.float32, torch.float16))
    by_value = {digest_of(file[key]): key for key in readable}
    try:
        return {name: by_value[digest_of(tensor)] for name, tensor in own.items()}
    except KeyError:
        return None
