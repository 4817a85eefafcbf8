"""Between a batch's packed symbols and the padded rows that attention needs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cutline.networks.decoder import Captions


@dataclass(frozen=True)
class Padding:
    rows: Tensor
    """Each packed symbol's row; and below, its place in that row."""
    columns: Tensor
    shape: tuple[int, int]

    def padded(self, packed: Tensor) -> Tensor:
        zeros = packed.new_zeros(self.shape[0] * self.shape[1], packed.shape[1])
        return torch.unflatten(zeros.index_copy_(0, self._places, packed), 0, self.shape)

    def packed(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places)

    @property
    def _places(self) -> Tensor:
        return self.rows * self.shape[1] + self.columns


def by_caption_and_by_image(captions: Captions, images: int) -> tuple[Padding, Padding]:
    """A row for each caption; and a row for each image, which holds all its captions' symbols."""
    count, device = len(captions.images), captions.images.device
    running = torch.tensor(captions.running, device=device)
    steps, owners = (torch.arange(count, device=device) < running[:, None]).nonzero(as_tuple=True)
    rows = captions.images[owners]
    so_far = torch.nn.functional.one_hot(rows, images).cumsum(dim=0)
    columns = so_far.gather(1, rows[:, None])[:, 0] - 1
    by_image = Padding(rows, columns, (images, int(so_far[-1].max())))
    return Padding(owners, steps, (count, len(running))), by_image
