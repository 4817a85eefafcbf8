"""SigLIP's image tower, in the format of `transformers`: its tokens, and their pooled one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from cutline.model.encoders import of_the_image_tower
from cutline.networks.backbones.vision_transformer import VisionTransformer
from cutline.recipe import EncoderSettings

# Other keys can make `transformers` fetch kernels or import a quantiser.
_ARCHITECTURE = """hidden_size intermediate_size num_hidden_layers num_attention_heads hidden_act
    layer_norm_eps image_size patch_size num_channels""".split()


class Siglip(VisionTransformer):
    mean = std = (0.5, 0.5, 0.5)

    def __init__(
        self,
        config: dict[str, Any],
        asked: EncoderSettings,
        tensors: Mapping[str, Tensor],
        path: Path,
    ) -> None:
        from transformers import SiglipVisionConfig, SiglipVisionModel

        own = of_the_image_tower(config)
        settings = SiglipVisionConfig(**{key: own[key] for key in _ARCHITECTURE if key in own})
        super().__init__(SiglipVisionModel, settings, asked, tensors, path)

    def forward(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(
            normalised, interpolate_pos_encoding=True, output_hidden_states=bool(self.early_layer)
        )
        return self.tokens_of(outputs), outputs.pooler_output

    def hasten(self) -> None:
        super().hasten()
        # The two forms of GELU differ by less than bfloat16 rounds, and this is ten times as fast.
        network: Any = self.network
        for block in network.encoder.layers:
            block.mlp.activation_fn = nn.GELU()
        # Torch's attention puts the batch second, and would copy its weights for every token.
        network.head.register_forward_pre_hook(
            lambda _, inputs: inputs[0].transpose(0, 1).contiguous().transpose(0, 1)
        )
