"""What the vision transformers of `transformers` share: loading, an early block, and stages."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cutline.errors import ModelError, RecipeError, cause_of
from cutline.model.manifest import EARLY_GAIN
from cutline.networks.backbones import Backbone, quiet_transformers
from cutline.recipe import EncoderSettings


class VisionTransformer(Backbone):
    def __init__(
        self,
        architecture: Any,
        settings: Any,
        asked: EncoderSettings,
        tensors: Mapping[str, Tensor],
        path: Path,
    ) -> None:
        size = asked.image_size
        if size % settings.patch_size:
            raise RecipeError(
                f"encoder.image_size: {size} is not a multiple of the encoder's "
                f"{settings.patch_size}-pixel patches"
            )
        try:
            with quiet_transformers():
                network, report = architecture.from_pretrained(
                    None, config=settings, state_dict=dict(tensors), output_loading_info=True,
                    attn_implementation="sdpa", dtype=torch.float32,
                )  # fmt: skip
        except RuntimeError as error:
            raise ModelError(f"{path}: not this encoder's weights: {cause_of(error)}") from error
        if missing := report["missing_keys"]:
            raise ModelError(f"{path}: {len(missing)} of the encoder's tensors are missing")
        super().__init__(network)
        self.early_layer = min(asked.early_layer, settings.num_hidden_layers) or None
        self._epsilon = settings.layer_norm_eps

    def tokens_of(self, outputs: Any) -> Tensor:
        """The last block's, with the early block's beside them if there is one."""
        tokens: Tensor = outputs.last_hidden_state
        if self.early_layer is None:
            return tokens
        early = outputs.hidden_states[self.early_layer]
        early = nn.functional.layer_norm(early, (early.shape[-1],), eps=self._epsilon)
        return torch.cat([tokens, EARLY_GAIN * early], dim=-1)

    def hasten(self) -> None:
        self.network.bfloat16()

    def stages(self) -> list[list[nn.Parameter]]:
        """The patch embedding, then each block; all that follows goes with the last block."""
        stages: dict[str, list[nn.Parameter]] = {"": []}
        stage = ""
        for name, parameter in self.network.named_parameters():
            if block := re.search(r"\.(\d+)\.", name):
                stage = block[1]
            if not name.endswith("mask_token"):  # Only pretraining uses it.
                stages.setdefault(stage, []).append(parameter)
        return list(stages.values())
