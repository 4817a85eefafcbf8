"""Teaching a decoder to read a picture's chosen name, and to point at it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cutline.names.bank import Bank
from cutline.names.finding import Finding, findings_in
from cutline.names.pointer import pointed, readings_of
from cutline.networks.devices import sent
from cutline.recipe import TextSettings
from cutline.text.exact import split_exactly
from cutline.text.vocabulary import Vocabulary
from cutline.training.data import Sample, spelled
from cutline.training.likelihood import Objective, Part, Share


def read_names(
    bank: Bank | None, embedding: Tensor, on_host: Tensor | None = None
) -> tuple[Tensor, Sequence[Finding | None]]:
    """What the decoder takes for an embedding, and what the bank finds in each picture."""
    if bank is None:
        return embedding, [None] * len(embedding)
    on_host = embedding.detach().cpu() if on_host is None else on_host
    found = findings_in(bank, on_host.float().numpy())
    readings = sent(torch.from_numpy(readings_of(found)).to(embedding.dtype), embedding.device)
    return torch.cat([embedding, readings], dim=1), found


class Pointing:
    """Around another objective. Names are found anew for each batch, since the view may change."""

    def __init__(
        self, inner: Objective, bank: Bank, vocabulary: Vocabulary, text: TextSettings
    ) -> None:
        self._inner, self._bank, self._vocabulary, self._text = inner, bank, vocabulary, text

    def __call__(self, part: Part) -> tuple[Tensor, Share]:
        embedding, findings = read_names(self._bank, part.embedding, part.embedding_on_host)
        samples = list(map(self._pointed, part.samples, findings))
        return self._inner(part._replace(samples=samples, embedding=embedding, findings=findings))

    def _pointed(self, sample: Sample, found: Finding | None) -> Sample:
        captions = list(sample.captions)
        for at, text in enumerate(sample.texts):
            if found is not None and (changed := pointed(text, found.name)) != text:
                captions[at] = spelled(split_exactly(changed), self._vocabulary, self._text)
        return sample._replace(captions=captions)
