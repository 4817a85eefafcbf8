"""DINOv2, in the format of `transformers`: its patches' tokens, and its class token."""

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

# Other keys can make `transformers` fetch kernels or import a quantiser.
_ARCHITECTURE = """hidden_size num_hidden_layers num_attention_heads mlp_ratio hidden_act
    layer_norm_eps image_size patch_size num_channels qkv_bias layerscale_value use_swiglu_ffn
    use_mask_token""".split()


class Dinov2(Backbone):
    def __init__(
        self,
        config: dict[str, Any],
        asked: EncoderSettings,
        tensors: Mapping[str, Tensor],
        path: Path,
    ) -> None:
        from transformers import Dinov2Config, Dinov2Model

        settings = Dinov2Config(**{key: config[key] for key in _ARCHITECTURE if key in config})
        size = asked.image_size
        if size % settings.patch_size:
            raise RecipeError(
                f"encoder.image_size: {size} is not a multiple of the encoder's "
                f"{settings.patch_size}-pixel patches"
            )
        try:
            with quiet_transformers():
                network, report = Dinov2Model.from_pretrained(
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

    def forward(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        if self.early_layer is None:
            tokens = self.network(normalised).last_hidden_state
            return tokens[:, 1:], tokens[:, 0]
        # DINOv2 was taught to overlook colour, and its early blocks still see it.
        outputs = self.network(normalised, output_hidden_states=True)
        tokens, early = outputs.last_hidden_state, outputs.hidden_states[self.early_layer]
        early = nn.functional.layer_norm(early, (early.shape[-1],), eps=self._epsilon)
        return torch.cat([tokens, EARLY_GAIN * early], dim=-1)[:, 1:], tokens[:, 0]

    def stages(self) -> list[list[nn.Parameter]]:
        """The patch embedding, then each block; the last norm goes with the last block."""
        stages: dict[str, list[nn.Parameter]] = {"": []}
        stage = ""
        for name, parameter in self.network.named_parameters():
            if block := re.search(r"\.(\d+)\.", name):
                stage = block[1]
            if not name.endswith("mask_token"):  # Only pretraining uses it.
                stages.setdefault(stage, []).append(parameter)
        return list(stages.values())
