"""Starting a decoder's embedding from vectors that were learned elsewhere."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from cutline.errors import RecipeError
from cutline.events import Listener
from cutline.networks.decoder import Decoder
from cutline.text.vocabulary import Vocabulary
from cutline.training.vectors.bert import Bert
from cutline.training.vectors.files import read_vectors

Vectors = Mapping[str, NDArray[np.float32]]
VectorSource = Callable[[Sequence[list[str]], Listener], Vectors]
"""From the training captions' words."""


def open_vectors(
    source: str, words: Iterable[str], device: torch.device, listener: Listener
) -> VectorSource:
    """Whatever is wrong with the source shows here, before any long work."""
    if not (path := Path(source).expanduser()).is_file():
        return Bert(source, device).average
    vectors = read_vectors(path, set(words), listener)
    return lambda captions, listener: vectors


def embedding_of(decoder: Decoder, key: str) -> nn.Embedding:
    if not isinstance(embedding := getattr(decoder, "embed", None), nn.Embedding):
        raise RecipeError(f"{key}: the decoder has no nn.Embedding named embed")
    return embedding


@torch.no_grad()
def start_embedding(embedding: nn.Embedding, vectors: Vectors, vocabulary: Vocabulary) -> int:
    """The number of words found. The other symbols get noise on the same scale."""
    found = [word for word in vocabulary.codes if word in vectors]
    if not found:
        raise RecipeError("embeddings.source: it has none of the captions' words")
    fitted = torch.from_numpy(
        _fit(np.stack([vectors[it] for it in found]), embedding.embedding_dim)
    )
    embedding.weight.normal_(std=float(fitted.square().mean().sqrt()))
    embedding.weight[[vocabulary.codes[word][0] for word in found]] = fitted
    return len(found)


def _fit(vectors: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    """Wider vectors keep their principal components; narrower ones get zeros."""
    if vectors.shape[1] > width:
        centred = vectors - vectors.mean(axis=0)
        vectors = centred @ np.linalg.svd(centred, full_matrices=False)[2][:width].T
    return np.pad(vectors, ((0, 0), (0, width - vectors.shape[1])))
