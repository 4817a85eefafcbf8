"""SigLIP 2's text encoder, which puts text into the space of its pictures' embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cutline.errors import ModelError
from cutline.events import Listener, Progress
from cutline.model.manifest import EncoderRecord
from cutline.names.bank import Floats
from cutline.networks.devices import device_named, has_fast_bfloat16
from cutline.networks.pretrained import load_pretrained

_BATCH = 32


def embed_texts(texts: Sequence[str], encoder: EncoderRecord, listener: Listener) -> Floats:
    """Rows of length 1, from the other half of the model that `encoder` is the image tower of."""
    from transformers import AutoModel

    device = device_named()
    dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    location = encoder.name + (f"@{encoder.revision}" if encoder.revision else "")
    processor, network = load_pretrained(
        location, AutoModel, dtype, f"{encoder.name}'s text encoder"
    )
    if not hasattr(network, "logit_bias"):
        raise ModelError(
            f"names need a SigLIP encoder with its text encoder, and {encoder.name} is none"
        )
    network.text_model.to(device)
    if dtype == torch.bfloat16:  # As for the image tower.
        for block in network.text_model.encoder.layers:
            block.mlp.activation_fn = nn.GELU()
    rows = []
    for first in range(0, len(texts), _BATCH):
        listener(Progress("Embedding", first, len(texts), "names"))
        rows.append(of_texts(texts[first : first + _BATCH], processor, network).numpy())
    listener(Progress("Embedding", len(texts), len(texts), "names"))
    return np.concatenate(rows)


@torch.inference_mode()
def of_texts(texts: Sequence[str], processor: Any, network: Any) -> Tensor:
    """In lower case and padded to the full length, as it was trained."""
    length = network.config.text_config.max_position_embeddings
    tokens = processor.tokenizer(
        [it.lower() for it in texts], padding="max_length", max_length=length, truncation=True,
        return_tensors="pt",
    ).input_ids  # fmt: skip
    device = next(network.text_model.parameters()).device
    return of_length_one(network.text_model(tokens.to(device)))


def of_length_one(output: Any) -> Tensor:
    return nn.functional.normalize(output.pooler_output.float(), dim=1).cpu()
