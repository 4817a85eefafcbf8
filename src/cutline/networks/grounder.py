"""How well captions fit their pictures, by SigLIP 2, after CLIPScore (Hessel et al., 2021)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cutline.corpus.examples import Example
from cutline.corpus.pictures import content_of
from cutline.events import Listener, Progress
from cutline.images import load_pixels
from cutline.metrics.statistics import Statistics
from cutline.networks.devices import device_named
from cutline.networks.pretrained import load_pretrained
from cutline.networks.text_encoder import of_length_one, of_texts

_MODEL = "google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
_BATCH = 16


class Grounder:
    """A picture is encoded once, however many sets of captions are scored."""

    name = "siglip2-base-224"

    def __init__(self, listener: Listener) -> None:
        from transformers import AutoModel

        self._processor, network = load_pretrained(_MODEL, AutoModel, torch.float32, "--grounding")
        self._network, self._listener = network.to(device_named()), listener
        self._pictures: dict[str, Tensor] = {}

    @torch.inference_mode()
    def __call__(self, examples: Sequence[Example], captions: Sequence[str]) -> Statistics:
        cosines = []
        for first in range(0, len(examples), _BATCH):
            batch = slice(first, first + _BATCH)
            pictures = self._of_pictures(examples[batch])
            texts = of_texts(captions[batch], self._processor, self._network)
            cosines += (pictures * texts).sum(dim=1).clamp(min=0).tolist()
            self._listener(Progress("Grounding", len(cosines), len(examples), "pictures"))
        is_said = [bool(it.strip()) for it in captions]
        return Statistics.mean_of("siglip2", np.array(cosines) * is_said)

    def _of_pictures(self, examples: Sequence[Example]) -> Tensor:
        if new := [it for it in examples if str(it.picture) not in self._pictures]:
            size = self._network.config.vision_config.image_size
            pixels = np.stack([load_pixels(content_of(it), size, str(it.picture)) for it in new])
            scaled = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1
            found = of_length_one(self._network.vision_model(scaled.to(self._network.device)))
            self._pictures |= zip((str(it.picture) for it in new), found, strict=True)
        return torch.stack([self._pictures[str(it.picture)] for it in examples])
