"""Starting an embedding from vectors that were learned elsewhere: GloVe's, word2vec's or BERT's."""

import gzip
import unicodedata
import zlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from cutline.errors import RecipeError, cause_of
from cutline.events import Listener, Progress
from cutline.hub import is_hub_name
from cutline.networks.backbones import quiet_transformers
from cutline.networks.decoder import Decoder
from cutline.text.vocabulary import Vocabulary

Vectors = Mapping[str, NDArray[np.float32]]
VectorSource = Callable[[Sequence[list[str]], Listener], Vectors]
"""From the training captions' words."""

_LINES_BETWEEN_REPORTS = 10_000
_LONGEST_LINE = 1 << 20
_NOT_TEXT = "expected GloVe's or word2vec's text format in UTF-8; unpack a zip, convert a .bin"

_SHORT_NAMES = {"bert": "google-bert/bert-base-uncased"}
_FILE_SUFFIXES = (".txt", ".vec", ".gz", ".bin", ".zip")
_BATCH = 64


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


class _Fault(Exception):
    """A line's number, and what is wrong there."""


def read_vectors(
    path: Path, wanted: Container[str], listener: Listener
) -> dict[str, NDArray[np.float32]]:
    """A word takes its own row, or else the first row that is the word in lower case."""
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2)[:2] == b"\x1f\x8b"
            source = gzip.GzipFile(fileobj=file) if is_packed else file
            return _read(iter(lambda: source.readline(_LONGEST_LINE), b""), wanted, listener)
    except _Fault as fault:
        raise RecipeError(f"embeddings.source: {path}:{fault.args[0]}: {fault.args[1]}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise RecipeError(f"embeddings.source: {path}: {cause_of(error)}") from error


def _read(
    lines: Iterable[bytes], wanted: Container[str], listener: Listener
) -> dict[str, NDArray[np.float32]]:
    exact: dict[str, NDArray[np.float32]] = {}
    lowered: dict[str, NDArray[np.float32]] = {}
    width = promised = rows = number = 0
    for number, line in enumerate(lines, start=1):
        if len(line) == _LONGEST_LINE:
            raise _Fault(number, _NOT_TEXT)
        if not (fields := line.removeprefix(b"\xef\xbb\xbf").split()):
            continue
        if not width and len(fields) == 2 and all(it.isdigit() and len(it) < 12 for it in fields):
            promised, width = map(int, fields)  # word2vec's header
            continue
        if not rows and (b"\0" in line or not _is_number(fields[-1]) or len(fields) < 2):
            raise _Fault(number, _NOT_TEXT)
        width, rows = width or len(fields) - 1, rows + 1
        if len(fields) != width + 1:
            # Published files have a few "words" that hold a space, such as ". . .", or are one.
            if (len(fields) > width and not _is_number(fields[-width - 1])) or (
                len(fields) == width and line[:1].isspace()
            ):
                continue
            raise _Fault(number, f"{len(fields) - 1} numbers, where the other rows have {width}")
        word = unicodedata.normalize("NFC", fields[0].decode("utf-8", "replace"))
        for table, key in ((exact, word), (lowered, word.lower())):
            if key in wanted and key not in table:
                table[key] = _vector(fields[1:], number)
        if number % _LINES_BETWEEN_REPORTS == 0:
            listener(Progress("Reading vectors", number, promised, "words"))
    if not rows:
        raise _Fault(1, "the file is empty")
    if rows < promised:
        raise _Fault(number, f"it ends after {rows:,} of its {promised:,} rows")
    return lowered | exact


def _vector(fields: list[bytes], line: int) -> NDArray[np.float32]:
    if not all(map(_is_number, fields)):
        raise _Fault(line, "something that is no finite number")
    return np.array([float(field) for field in fields], np.float32)


def _is_number(field: bytes) -> bool:
    try:
        return abs(float(field)) < 1e30
    except ValueError:
        return False


class Bert:
    def __init__(self, source: str, device: torch.device) -> None:
        from transformers import AutoModel, AutoTokenizer

        name, folder = _SHORT_NAMES.get(source, source), Path(source).expanduser()
        if name == source and folder.is_dir():
            name = str(folder)
        elif not is_hub_name(name) or name.endswith(_FILE_SUFFIXES):
            raise RecipeError(
                f"embeddings.source: {source}: no such file. Give a GloVe or word2vec text file, "
                "bert, or a model like it by hub name or folder"
            )
        self._device = device
        try:
            with quiet_transformers():
                self._tokeniser = AutoTokenizer.from_pretrained(
                    name, add_prefix_space=True, trust_remote_code=False
                )
                self._model, report = AutoModel.from_pretrained(
                    name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True,
                    use_safetensors=True,
                )  # fmt: skip
        except Exception as error:  # The kinds depend on the hub's client and on the model.
            raise RecipeError(f"embeddings.source: can't load {name}: {cause_of(error)}") from error
        if any(not key.startswith("pooler") for key in report["missing_keys"]):
            raise RecipeError(f"embeddings.source: {name} lacks some of its weights")

    @torch.inference_mode()
    def average(
        self, captions: Sequence[list[str]], listener: Listener
    ) -> dict[str, NDArray[np.float32]]:
        """An occurrence is the mean of its word pieces. A word with an unknown piece has none."""
        model = self._model.eval().to(self._device)
        sums: dict[str, NDArray[np.float32]] = {}
        counts: dict[str, int] = {}
        captions = sorted(filter(None, captions), key=len)
        for first in range(0, len(captions), _BATCH):
            listener(Progress("Embedding", first, len(captions), "captions"))
            batch = captions[first : first + _BATCH]
            inputs = self._tokeniser(
                batch, is_split_into_words=True, padding=True, truncation=True, return_tensors="pt"
            )
            known = (inputs["input_ids"] != self._tokeniser.unk_token_id).numpy()
            states = model(**inputs.to(model.device)).last_hidden_state.cpu().numpy()
            for row, words in enumerate(batch):
                owners = np.array([-1 if it is None else it for it in inputs.word_ids(row)])
                for place, word in enumerate(words):
                    if (own := owners == place).any() and known[row, own].all():
                        sums[word] = sums.get(word, 0) + states[row, own].mean(axis=0)
                        counts[word] = counts.get(word, 0) + 1
        listener(Progress("Embedding", len(captions), len(captions), "captions"))
        return {word: total / np.float32(counts[word]) for word, total in sums.items()}
