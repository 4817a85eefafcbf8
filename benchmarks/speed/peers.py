"""BLIP-base and ViT-GPT2 in `transformers`, from file to text.

They are built from their published configurations, with random weights, which take the same time.
Random weights would never end a caption, so every caption is forced to a given length.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

Peer = Callable[[Sequence[Path]], list[str]]
"""Captions one batch."""


def blip_base(tokens: int, device: str) -> Peer:
    """Salesforce/blip-image-captioning-base: ViT-B/16 at 384 pixels, and a BERT-base decoder."""
    config = transformers.BlipConfig(text_config={"num_attention_heads": 12})
    model = transformers.BlipForConditionalGeneration(config)
    return _captioner(model, transformers.BlipImageProcessor(), tokens, device)


def vit_gpt2(tokens: int, device: str) -> Peer:
    """nlpconnect/vit-gpt2-image-captioning: ViT-B/16 at 224 pixels, and GPT-2 attending to it."""
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(), transformers.GPT2Config()
    )
    model = transformers.VisionEncoderDecoderModel(config)
    settings = model.generation_config
    settings.decoder_start_token_id = settings.pad_token_id = config.decoder.bos_token_id
    return _captioner(model, transformers.ViTImageProcessor(), tokens, device)


def _captioner(model: Any, processor: Any, tokens: int, device: str) -> Peer:
    model.eval().to(device)

    @torch.inference_mode()
    def caption(paths: Sequence[Path]) -> list[str]:
        pictures = [Image.open(path).convert("RGB") for path in paths]
        pixels = processor(pictures, return_tensors="pt").pixel_values.to(device)
        found = model.generate(
            pixel_values=pixels, num_beams=3, min_new_tokens=tokens, max_new_tokens=tokens
        )
        assert found.shape[1] == tokens + 1
        return [" ".join(map(str, row)) for row in found.tolist()]

    return caption
