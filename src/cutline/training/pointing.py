"""Teaching a decoder to read a picture's chosen name, and to point at it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cutline.names.bank import Bank, Name
from cutline.names.finding import findings_in
from cutline.names.pointer import pointed, readings_of
from cutline.recipe import TextSettings
from cutline.text.exact import split_exactly
from cutline.text.vocabulary import Vocabulary
from cutline.training.data import Sample, spelled
from cutline.training.likelihood import Objective, Part


def read_names(bank: Bank | None, embedding: Tensor) -> tuple[Tensor, Sequence[Name | None]]:
    """What the decoder takes for an embedding, and each picture's name."""
    if bank is None:
        return embedding, [None] * len(embedding)
    found = findings_in(bank, embedding.detach().float().cpu().numpy(), threaded=True)
    readings = torch.from_numpy(readings_of(found)).to(embedding)
    return torch.cat([embedding, readings], dim=1), [it.name for it in found]


class Pointing:
    """Around another objective. Names are found anew for each batch, since the view may change."""

    def __init__(
        self, inner: Objective, bank: Bank, vocabulary: Vocabulary, text: TextSettings
    ) -> None:
        self._inner, self._bank, self._vocabulary, self._text = inner, bank, vocabulary, text

    def __call__(self, part: Part) -> tuple[Tensor, float]:
        embedding, names = read_names(self._bank, part.embedding)
        samples = list(map(self._pointed, part.samples, names))
        return self._inner(part._replace(samples=samples, embedding=embedding, names=names))

    def _pointed(self, sample: Sample, name: Name | None) -> Sample:
        captions = list(sample.captions)
        for at, text in enumerate(sample.texts):
            if name is not None and (changed := pointed(text, name)) != text:
                captions[at] = spelled(split_exactly(changed), self._vocabulary, self._text)
        return sample._replace(captions=captions)
