"""DINOv2, in the format of `transformers`: its patches' tokens, and its class token."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from cutline.networks.backbones.vision_transformer import VisionTransformer
from cutline.recipe import EncoderSettings

# Other keys can make `transformers` fetch kernels or import a quantiser.
_ARCHITECTURE = """hidden_size num_hidden_layers num_attention_heads mlp_ratio hidden_act
    layer_norm_eps image_size patch_size num_channels qkv_bias layerscale_value use_swiglu_ffn
    use_mask_token""".split()


class Dinov2(VisionTransformer):
    def __init__(
        self,
        config: dict[str, Any],
        asked: EncoderSettings,
        tensors: Mapping[str, Tensor],
        path: Path,
    ) -> None:
        from transformers import Dinov2Config, Dinov2Model

        settings = Dinov2Config(**{key: config[key] for key in _ARCHITECTURE if key in config})
        super().__init__(Dinov2Model, settings, asked, tensors, path)

    def forward(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        # DINOv2 was taught to overlook colour, and its early blocks still see it.
        outputs = self.network(normalised, output_hidden_states=bool(self.early_layer))
        return self.tokens_of(outputs)[:, 1:], outputs.last_hidden_state[:, 0]
