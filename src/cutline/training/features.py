"""Where a batch's features come from: the cache, or the encoder itself.

A frozen encoder sees each view of a picture once. Random crops and fine-tuning need the encoder for
every batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from cutline.events import Listener, Notice, Progress
from cutline.networks.pooling import GridPool
from cutline.runtime.sessions import Array
from cutline.training.encoding import Encoding
from cutline.training.feature_cache import FeatureCache
from cutline.training.group import Group
from cutline.training.hardware import Hardware
from cutline.training.views import View, drawn_view, number_of, views_to_cache


class Features:
    def __init__(
        self,
        encoding: Encoding,
        cache: FeatureCache,
        pool: GridPool,
        augment: str,
        hardware: Hardware,
        group: Group,
    ) -> None:
        self._encoding, self._cache, self._augment = encoding, cache, augment
        self._pool, self._hardware, self._group = pool.to(hardware.device), hardware, group
        self._is_frozen = False

    def freeze(
        self, weights: str, train: Iterable[bytes], validation: Iterable[bytes], listener: Listener
    ) -> None:
        """Cache what can be, for an encoder whose weights have this hash and will keep it."""
        if weights != self._cache.encoder.sha256:
            tuned = self._cache.encoder.model_copy(update={"sha256": weights})
            self._cache = FeatureCache(tuned, self._cache.precision)
        cache, group = self._cache, self._group
        to_learn = chain.from_iterable(views_to_cache(key, self._augment) for key in train)
        missing = list(dict.fromkeys(chain(to_learn, map(View, validation))))
        # First as if all the machines shared one cache; then each makes up what it still lacks.
        for rank, size in ((group.rank, group.size), (group.local_rank, group.local_size)):
            if missing := cache.lacking(missing):
                where = f"{cache.reserve(len(missing)) / 1e6:,.0f} MB in {cache.folder}"
                listener(Notice(f"Encoding {len(missing):,} pictures, once: {where}"))
            group.gathered(None)  # So that all count before any adds.
            own = [view for view in missing if number_of(view.key) % size == rank]
            cache.add(self._encoded(own, listener))
            group.gathered(None)
        cache.lacking(missing)
        self._is_frozen = True

    def thaw(self) -> None:
        self._is_frozen = False

    def to_learn_from(self, keys: Sequence[bytes], seed: Sequence[int]) -> tuple[Tensor, Tensor]:
        preprocessing = self._cache.encoder.preprocessing
        views = [drawn_view(key, seed, self._augment, preprocessing) for key in keys]
        return self._of(views, self._is_frozen and self._augment != "crop-flip")

    @torch.no_grad()
    def to_validate_on(self, keys: Sequence[bytes]) -> tuple[Tensor, Tensor]:
        return self._of([View(key) for key in keys], self._is_frozen)

    def has_cached(self, keys: Sequence[bytes]) -> bool:
        return self._is_frozen and all(key in self._cache for key in keys)

    @torch.no_grad()
    def embeddings(self, keys: Sequence[bytes]) -> Array:
        if self.has_cached(keys):
            return self._cache.read(keys)[1]
        return self._encoding.live([View(key) for key in keys])[1].float().cpu().numpy()

    def _of(self, views: Sequence[View], are_cached: bool) -> tuple[Tensor, Tensor]:
        if are_cached:
            stored = self._cache.read([view.cache_key for view in views])
            features, embedding = (torch.from_numpy(it).to(self._hardware.device) for it in stored)
        else:
            features, embedding = self._encoding.live(views)
        return self._pool(features.float()), embedding.float()

    def _encoded(
        self, views: Sequence[View], listener: Listener
    ) -> Iterator[tuple[bytes, Array, Array]]:
        if not views:
            return
        listener(Progress("Encoding", 0, len(views), "pictures"))
        outputs = self._encoding.frozen(views, self._cache.encoder, self._cache.precision)
        for done, (view, output) in enumerate(zip(views, outputs, strict=True), start=1):
            yield view.cache_key, *output
            listener(Progress("Encoding", done, len(views), "pictures"))
