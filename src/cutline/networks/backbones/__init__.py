"""Pretrained image networks from other libraries: what each is, and how its weights are read."""

import pickle
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cutline.errors import ModelError, cause_of, some_of

Colour = tuple[float, float, float]


class Backbone(nn.Module, ABC):
    mean: Colour = (0.485, 0.456, 0.406)
    std: Colour = (0.229, 0.224, 0.225)
    early_layer: int | None = None

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    @abstractmethod
    def forward(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3, S, S) → features (B, L, r) and an embedding (B, z)."""

    def hasten(self) -> None:
        """Make this, a copy that will never learn, as fast as it can be in bfloat16."""

    @abstractmethod
    def stages(self) -> list[list[nn.Parameter]]:
        """The parameters in groups, from the pixels onwards."""

    def load(self, tensors: Mapping[str, Tensor], path: Path) -> None:
        """Whatever the network uses must be there; a classifier that it doesn't use may be."""
        try:
            missing = self.network.load_state_dict(tensors, strict=False).missing_keys
        except RuntimeError as error:
            raise ModelError(f"{path}: not this encoder's weights: other shapes") from error
        if missing:
            raise ModelError(f"{path}: not this encoder's weights: it lacks {some_of(missing, 2)}")


def read_tensors(path: Path) -> dict[str, Tensor]:
    """A safetensors file; or torch's own format, from which nothing but tensors is taken."""
    try:
        if path.suffix in (".pth", ".pt", ".bin"):
            return _read_pth(path)
        return load_file(path)
    except pickle.UnpicklingError as error:  # Its message advises running what the file holds.
        raise ModelError(
            f"{path}: can't be read as weights: torch refuses it as damaged, or as holding more "
            "than tensors; save the network's state_dict()"
        ) from error
    except Exception as error:  # Each format's reader has errors of its own.
        raise ModelError(f"{path}: can't be read as weights: {cause_of(error)[:120]}") from error


def _read_pth(path: Path) -> dict[str, Tensor]:
    """The tensors at the top, or under `state_dict`."""
    with warnings.catch_warnings(action="ignore"):
        stored = torch.load(path, map_location="cpu", weights_only=True)
    named = stored.get("state_dict", stored).items() if isinstance(stored, dict) else ()
    if tensors := {str(key): it.detach() for key, it in named if isinstance(it, Tensor)}:
        return tensors
    raise ValueError("it holds no dictionary of tensors; save the network's state_dict()")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
