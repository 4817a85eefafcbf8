"""What a run learns from and is validated on, and the batches that an epoch takes it in."""

import hashlib
import json
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence

from cutline.corpus.examples import UNASSIGNED, Corpus, Example, Problem, warn_of
from cutline.corpus.pictures import check_pictures
from cutline.corpus.splits import hashed_split
from cutline.errors import DataError, RecipeError
from cutline.events import Listener, Notice
from cutline.model.manifest import DataRecord, TeacherRecord
from cutline.names.pointer import PLURAL, SINGULAR
from cutline.networks.decoder import Captions
from cutline.networks.devices import sent
from cutline.recipe import StageSettings, TextSettings
from cutline.text.codes import grown, kept_tokens, made_exact, new_vocabulary, word_splitter
from cutline.text.exact import gist
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import UNKNOWN, can_begin

# Sorting runs over this many batches at a time, so that an image meets others in each epoch.
_BATCHES_SORTED_TOGETHER = 32

_Item = TypeVar("_Item")
# With `batch_size = "auto"`, a small corpus gets small batches and so enough updates to learn.
_AUTO_UPDATES_AN_EPOCH, _AUTO_SMALLEST = 50, 8
# A person's caption counts as this many of a teacher's.
_PERSONS_WEIGHT = 3


class Keyed(NamedTuple):
    key: bytes
    example: Example


class Sample(NamedTuple):
    """A picture in the cache, and its captions as symbols from start to end."""

    key: bytes
    captions: list[list[int]]
    weight: float = 1.0
    texts: Sequence[str] = ()


@dataclass(frozen=True)
class TrainingData:
    train: list[Keyed]
    validation: list[Keyed]
    records: tuple[DataRecord, ...]
    lost: tuple[Problem, ...]
    """The pictures that would have been used, had they been there and whole."""

    @classmethod
    def gather(
        cls,
        corpora: Sequence[Corpus],
        cached: Container[bytes],
        listener: Listener,
        hold_out: bool = True,
    ) -> "TrainingData":
        train: list[Keyed] = []
        validation: list[Keyed] = []
        records, lost = [], []
        if not any("train" in corpus.split_sizes() for corpus in corpora):
            corpora = [_split_afresh(corpus, listener) for corpus in corpora]
        for unchecked in corpora:
            corpus, keys = check_pictures(unchecked, listener, known_good=cached)
            warn_of(corpus.problems, listener)
            lost += [problem for problem in corpus.problems if problem.split in ("train", "val")]
            own_train, own_validation = _divide(corpus, keys, listener, hold_out)
            if not own_train and len(corpora) > 1:
                only = " and ".join(corpus.split_sizes())
                listener(Notice(f"{corpus.source} is all {only}, so none of it is learned", True))
            train += own_train
            validation += own_validation
            captions = sum(len(example.captions) for _, example in own_train)
            records.append(
                DataRecord(
                    name=corpus.name,
                    images=len(own_train),
                    captions=captions,
                    credit=corpus.credit,
                    teacher=_teacher_of(corpus, own_train, own_validation),
                )
            )
        if not train:
            raise DataError(f"{corpora[0].source}: too few pictures to train on")
        return cls(train, validation, tuple(records), tuple(lost))

    def fingerprint(self) -> str:
        """Changes with any picture, caption, split or order, and not with where the files lie."""
        digest = hashlib.sha256()
        for part in (self.train, self.validation):
            for key, example in part:
                digest.update(key + json.dumps(example.captions).encode())
                digest.update(b"taught" * example.model_labelled)
            digest.update(b"\n")
        return digest.hexdigest()

    def vocabulary(
        self,
        text: TextSettings,
        known: Vocabulary | None,
        new_symbols: int = 0,
        points: bool = False,
    ) -> Vocabulary:
        """A new one, or `known` grown by the words that it lacks."""
        words_of = word_splitter(text)
        counts = Counter(
            word for _, it in self.train for caption in it.captions for word in words_of(caption)
        )
        if not any(map(gist if text.exact else can_begin, counts)):
            raise DataError("the training captions hold no words, only punctuation")
        if known is not None:
            known = made_exact(known) if text.exact and not known.exact else known
            kept = kept_tokens(counts, text, known.codes)
            used = sum(token not in known.codes for token, times in kept.items() if times)
            return grown(
                known, list(kept), text, min(new_symbols, used) if text.exact else new_symbols
            )
        if points:  # As common as any word, so that each has the shortest code.
            pointers = words_of(f"{SINGULAR} {PLURAL} {SINGULAR.upper()} {PLURAL.upper()}")
            counts.update(dict.fromkeys(pointers, max(counts.values())))
        kept = kept_tokens(counts, text)
        if not any(can_begin(word) and word != UNKNOWN for word in kept):
            raise RecipeError(
                f"text.min_count: no word occurs {text.min_count} times; set it to auto"
            )
        return new_vocabulary(kept, text)

    def samples(self, vocabulary: Vocabulary, text: TextSettings) -> list[Sample]:
        samples, words_of = [], word_splitter(text)
        for key, example in self.train:
            worded = [(it, words) for it in example.captions if (words := words_of(it))]
            if worded:
                captions = [spelled(words, vocabulary, text) for _, words in worded]
                weight = 1 if example.model_labelled else _PERSONS_WEIGHT
                samples.append(Sample(key, captions, weight, [it for it, _ in worded]))
        mean = fmean(it.weight for it in samples) if samples else 1
        return [it._replace(weight=it.weight / mean) for it in samples]


def spelled(words: Sequence[str], vocabulary: Vocabulary, text: TextSettings) -> list[int]:
    return [vocabulary.start, *vocabulary.encode(words[: text.max_words]), vocabulary.end]


def _teacher_of(
    corpus: Corpus, train: list[Keyed], validation: list[Keyed]
) -> TeacherRecord | None:
    if corpus.teacher is None:
        return None
    learned, validated = (sum(it.model_labelled for _, it in own) for own in (train, validation))
    return TeacherRecord(**corpus.teacher._asdict(), learned=learned, validated=validated)


def _split_afresh(corpus: Corpus, listener: Listener) -> Corpus:
    """For a corpus that is all one split, as the name `test.csv` makes it, and is all there is."""
    if len(sizes := corpus.split_sizes()) > 1:
        raise DataError(f"{corpus.source}: has no training split, only {' and '.join(sizes)}")
    if corpus.own_split:
        split = next(iter(sizes))
        listener(
            Notice(f"{corpus.source} is all {split!r}, and is trained on anyway", warning=True)
        )
    examples = tuple(replace(it, split=hashed_split(it.name)) for it in corpus.examples)
    return replace(corpus, examples=examples, own_split=False)


def _divide(
    corpus: Corpus, keys: list[bytes], listener: Listener, hold_out: bool
) -> tuple[list[Keyed], list[Keyed]]:
    keyed = [Keyed(*pair) for pair in zip(keys, corpus.examples, strict=True)]
    train = [item for item in keyed if item.example.split == "train"]
    validation = [item for item in keyed if item.example.split == "val"]
    if unassigned := corpus.split_sizes().get(UNASSIGNED):
        listener(
            Notice(f"{corpus.name}: {unassigned:,} pictures are in no split, and are not used")
        )
    if validation or not (corpus.own_split and hold_out):
        return train, validation
    validation = [item for item in train if hashed_split(item.example.name) == "val"]
    if validation:
        listener(
            Notice(
                f"{corpus.name} has no validation split: holding out {len(validation):,} pictures"
            )
        )
    return [item for item in train if hashed_split(item.example.name) != "val"], validation


def plan_epoch(
    samples: Sequence[Sample], stage: StageSettings, seed: int, epoch: int
) -> list[list[Sample]]:
    captions = sum(len(sample.captions) for sample in samples)
    if (batch_size := stage.batch_size) == "auto":
        batch_size = min(
            max(captions // _AUTO_UPDATES_AN_EPOCH, _AUTO_SMALLEST), stage.largest_batch
        )
    images = max(1, round(batch_size * len(samples) / captions))

    random = np.random.default_rng([seed, epoch])
    most = None if stage.epoch_pictures == "all" else stage.epoch_pictures
    shuffled = [samples[at] for at in random.permutation(len(samples))[:most]]
    batches = []
    for first in range(0, len(shuffled), span := images * _BATCHES_SORTED_TOGETHER):
        # A batch takes as many steps as its longest caption.
        alike = sorted(shuffled[first : first + span], key=lambda it: max(map(len, it.captions)))
        batches += [alike[at : at + images] for at in range(0, len(alike), images)]
    return [batches[at] for at in random.permutation(len(batches))]


def pack_captions(
    captions: Sequence[Sequence[Sequence[int]]], device: torch.device
) -> tuple[Captions, Tensor]:
    """From each image's captions. Also, for each target, its caption's place in the given order."""
    owned = [(image, symbols) for image, own in enumerate(captions) for symbols in own]
    order = sorted(range(len(owned)), key=lambda at: -len(owned[at][1]))
    inputs = pack_sequence([torch.tensor(owned[at][1][:-1]) for at in order])
    targets = pack_sequence([torch.tensor(owned[at][1][1:]) for at in order])
    images = sent(torch.tensor([owned[at][0] for at in order]), device)
    running: list[int] = inputs.batch_sizes.tolist()
    places = sent(torch.tensor([at for count in running for at in order[:count]]), device)
    return Captions(images, sent(inputs.data, device), sent(targets.data, device), running), places


def spread(items: Sequence[_Item], most: int) -> Sequence[_Item]:
    """At most so many, evenly from all over."""
    return items[:: -(-len(items) // most)]
