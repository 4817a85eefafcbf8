"""GoogLeNet with batch norm, as COMIC uses it: the map `Mixed_4f`, and the last pool."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from cutline.networks.backbones import Backbone
from cutline.recipe import EncoderSettings

_MIXED_4F = "inception4e"
_CLASSIFIER = ("avgpool", "dropout", "fc")


class GoogLeNet(Backbone):
    # The weights were trained in TensorFlow, on pixels from -1 to 1.
    mean = std = (0.5, 0.5, 0.5)

    def __init__(
        self, config: None, asked: EncoderSettings, tensors: Mapping[str, Tensor], path: Path
    ) -> None:
        from torchvision.models import googlenet

        network = googlenet(weights=None, aux_logits=False, init_weights=False)
        layers = {name: it for name, it in network.named_children() if name not in _CLASSIFIER}
        super().__init__(nn.ModuleDict(layers))
        self.load(tensors, path)

    def forward(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        maps = {}
        for name, layer in self.network.named_children():
            maps[name] = normalised = layer(normalised)
        return maps[_MIXED_4F].flatten(2).mT, normalised.mean(dim=(2, 3))

    def stages(self) -> list[list[nn.Parameter]]:
        named = list(self.network.named_parameters())
        return [
            [parameter for name, parameter in named if name.startswith(stage)]
            for stage in ("conv", "inception3", "inception4", "inception5")
        ]
