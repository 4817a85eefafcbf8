"""A frozen encoder's output, computed once for each picture and read from disk from then on.

A cache is a folder for one encoder, preprocessing and precision. It holds shards: arrays of records
keyed by the hash of a picture's bytes. Shards are written whole and never changed, so an
interrupted fill loses one shard at most, and several runs can share a cache without locks. Each
record has a checksum, and one that doesn't fit it is encoded again.

Records are read, not mapped. The system's page cache serves both alike, but mapped pages count as
the process's memory, which would then grow with the corpus until a job scheduler ended it.
"""

import hashlib
import io
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cutline.corpus.examples import Example
from cutline.corpus.pictures import content_key
from cutline.errors import DataError, ModelError, explained
from cutline.files import cache_folder, write_whole
from cutline.images import Pixels, load_pixels
from cutline.inference.onnx_encoder import FAST_VERSION, REBUILT_VERSION
from cutline.model.manifest import EncoderRecord, Preprocessing

# Raise it when the records or the loader's pixels change; older caches are then passed over.
_CACHE_FORMAT = 2
_SHARD_PICTURES = 256
_KEY_BYTES, _CHECKSUM_BYTES = 32, 4

Floats = NDArray[np.floating[Any]]
_Place = tuple[str, int]
"""A shard's name, and an offset in it."""
_Item = TypeVar("_Item")


class View(NamedTuple):
    key: bytes
    flipped: bool = False
    corner: tuple[int, int] | None = None
    """Of a crop that isn't the centre."""
    fast: bool = False
    """As `--fast` sees it."""

    @property
    def cache_key(self) -> bytes:
        changes = b"flipped" * self.flipped + b"fast %d" % FAST_VERSION * self.fast
        return content_key(self.key + changes) if changes else self.key

    def pixels(self, example: Example, content: bytes, size: int, crop: int | None) -> Pixels:
        if content_key(content) != self.key:
            raise DataError(
                f"{example.picture}: changed while training read it; run the command again"
            )
        pixels = load_pixels(content, size, name=str(example.picture))
        if self.corner is not None and crop is not None:
            top, left = self.corner
            pixels = pixels[top : top + crop, left : left + crop]
        return pixels[:, ::-1] if self.flipped else pixels


class FeatureCache:
    def __init__(self, encoder: EncoderRecord, precision: str = "float32") -> None:
        self.encoder, self.precision = encoder, precision
        identity = encoder.model_dump_json(
            include={"sha256", "grid", "preprocessing", "early_layer"}, exclude_none=True
        )
        identity += {"float32": "", "int8": f"int8/{REBUILT_VERSION}"}.get(precision, precision)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        with _advising():
            self.folder = cache_folder("features", f"v{_CACHE_FORMAT}-{digest}")
        self._record = np.dtype(
            [
                ("key", f"S{_KEY_BYTES}"),
                ("features", "<f2", (encoder.grid**2, encoder.channels)),
                ("embedding", "<f2", (encoder.embedding,)),
                ("checksum", "<u4"),
            ]
        )
        self._places: dict[bytes, _Place] = {}
        self._unchecked: dict[bytes, list[_Place]] = {}
        self._indexed: set[str] = set()
        self._index_new_shards()

    def __contains__(self, key: object) -> bool:
        """A record is checked when it is first asked for."""
        if not isinstance(key, bytes):
            return False
        self._check([key])
        return key in self._places

    def lacking(self, views: Iterable[View]) -> list[View]:
        """As of now, with whatever other processes have added."""
        self._index_new_shards()
        keyed = [(view.cache_key, view) for view in views]
        self._check(key for key, _ in keyed)
        return [view for key, view in keyed if key not in self._places]

    def reserve(self, pictures: int) -> int:
        """The bytes that so many more pictures take, once it is known that they fit."""
        needed, free = pictures * self._record.itemsize, shutil.disk_usage(self.folder).free
        if needed > free:
            raise ModelError(
                f"{self.folder}: the features need {needed / 1e6:,.0f} MB and the disk has "
                f"{free / 1e6:,.0f} MB free; set CUTLINE_CACHE to a folder with room"
            )
        return needed

    def add(self, records: Iterable[tuple[bytes, Floats, Floats]]) -> None:
        """Keys, each with its features and its embedding."""
        waiting = ((*record, 0) for record in records)
        while len(shard := np.fromiter(islice(waiting, _SHARD_PICTURES), self._record)):
            rows = shard.view(np.uint8).reshape(len(shard), -1)
            shard["checksum"] = [zlib.crc32(row[:-_CHECKSUM_BYTES].data) for row in rows]
            path = self.folder / f"{uuid.uuid4().hex}.npy"
            # Through memory, since NumPy's own writing hides why it failed.
            np.save(content := io.BytesIO(), shard, allow_pickle=False)
            with _advising():
                write_whole(path, content.getvalue())

    def read(self, keys: Sequence[bytes]) -> tuple[Floats, Floats]:
        """Features (B, L, r) and embeddings (B, z), in half precision."""
        self._check(keys)
        if not all(key in self._places for key in keys):
            raise ModelError(f"{self.folder}: damaged as it was written; run again")
        records = np.zeros(len(keys), self._record)
        rows = records.view(np.uint8).reshape(len(keys), -1)
        for name, own in _by_shard(zip((self._places[key] for key in keys), rows, strict=True)):
            with (self.folder / name).open("rb") as file:
                for offset, row in own:
                    file.seek(offset)
                    if file.readinto(row.data) != len(row):
                        raise ModelError(
                            f"{file.name}: cut short while training read it; run again"
                        )
        return records["features"].copy(), records["embedding"].copy()

    def _check(self, keys: Iterable[bytes]) -> None:
        """Note the place of each that has a sound record."""
        unchecked = ((place, key) for key in keys for place in self._unchecked.pop(key, ()))
        for name, own in _by_shard(unchecked):
            with suppress(OSError), (self.folder / name).open("rb", buffering=0) as file:
                for offset, key in own:
                    file.seek(offset)
                    if key not in self._places and _is_sound(file.read(self._record.itemsize)):
                        self._places[key] = name, offset

    def _index_new_shards(self) -> None:
        for name in sorted({path.name for path in self.folder.glob("*.npy")} - self._indexed):
            self._indexed.add(name)
            try:
                shard = np.load(self.folder / name, mmap_mode="r", allow_pickle=False)
            except Exception:  # NumPy reads the header with Python's own tokeniser and parser.
                continue  # A damaged shard's pictures are encoded again.
            with (self.folder / name).open("rb", buffering=0) as file:
                for row in range(
                    len(shard) if (shard.dtype, shard.ndim) == (self._record, 1) else 0
                ):
                    offset = file.seek(shard.offset + row * self._record.itemsize)
                    self._unchecked.setdefault(file.read(_KEY_BYTES), []).append((name, offset))


def _by_shard(
    placed: Iterable[tuple[_Place, _Item]],
) -> Iterable[tuple[str, list[tuple[int, _Item]]]]:
    """So that a shard is opened once, however many of its records are wanted."""
    shards: dict[str, list[tuple[int, _Item]]] = {}
    for (name, offset), item in placed:
        shards.setdefault(name, []).append((offset, item))
    return shards.items()


def _is_sound(record: bytes) -> bool:
    content, checksum = memoryview(record)[:-_CHECKSUM_BYTES], record[-_CHECKSUM_BYTES:]
    return bool(content) and zlib.crc32(content) == int.from_bytes(checksum, "little")


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"{explained(error)}; set CUTLINE_CACHE to another folder") from error


def number_of(key: bytes) -> int:
    """What is random about a picture follows from this, and so not from its batch or process."""
    return int(key[:15], 16)


def is_learned_fast(key: bytes, share: float) -> bool:
    """By other digits than share pictures out among processes."""
    return number_of(key) // 1000 % 100 < 100 * share


def views_to_cache(key: bytes, augment: str) -> list[View]:
    """All that `drawn_view` can give, unless crops make them too many."""
    flips = {"none": [False], "flip": [False, True], "crop-flip": []}[augment]
    return [View(key, flipped) for flipped in flips]


def drawn_view(key: bytes, seed: Sequence[int], augment: str, preprocessing: Preprocessing) -> View:
    if augment == "none":
        return View(key)
    random = np.random.default_rng([*seed, number_of(key)])
    flipped = bool(random.integers(2))
    if augment == "flip" or preprocessing.crop is None:
        return View(key, flipped)
    top, left = random.integers(preprocessing.size - preprocessing.crop + 1, size=2)
    return View(key, flipped, (int(top), int(left)))
