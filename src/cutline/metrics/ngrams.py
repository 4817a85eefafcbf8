"""Counting n-grams as arrays of numbers, and those that captions share with their references."""

from collections import ChainMap
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ORDERS = 4
Integers = NDArray[np.int64]

_HALF = 32


def paired(high: Integers, low: Integers) -> Integers:
    """Two numbers as one, which sorts by the first and then by the second."""
    return high << _HALF | low


def unpaired(pairs: Integers) -> tuple[Integers, Integers]:
    return pairs >> _HALF, pairs & ((1 << _HALF) - 1)


def look_up(table: Integers, wanted: Integers) -> tuple[Integers, NDArray[np.bool_]]:
    """Where each wanted value is in a sorted table, and whether it is there at all."""
    places = np.searchsorted(table, wanted)
    found = places < len(table)
    found[found] = table[places[found]] == wanted[found]
    return places, found


class Counts(NamedTuple):
    """How often each n-gram of one order is in each sentence, by sentence and then by n-gram."""

    sentence: Integers
    gram: Integers
    times: Integers


class Counted(NamedTuple):
    lengths: Integers
    orders: list[Counts]


class NgramIndex:
    """Numbers the n-grams of the sentences that it learns; others get numbers above those."""

    def __init__(self) -> None:
        self._words: dict[str, int] = {}
        # An n-gram is the pair of its first n - 1 words' number and its last word's.
        self._tables: list[Integers] = [np.empty(0, np.int64)] * ORDERS

    def size(self, order: int) -> int:
        return len(self._tables[order])

    def learn(self, sentences: Sequence[str]) -> Counted:
        """Count sentences, and keep their numbering. Only an empty index can learn."""
        assert not self._words
        counted, self._words, self._tables = self._number(sentences)
        return counted

    def count(self, sentences: Sequence[str]) -> Counted:
        return self._number(sentences)[0]

    def _number(self, sentences: Sequence[str]) -> tuple[Counted, dict[str, int], list[Integers]]:
        lengths = np.fromiter((len(text.split()) for text in sentences), np.int64, len(sentences))
        # Split twice: a list of all the words would be larger than everything else here.
        distinct = dict.fromkeys(chain.from_iterable(map(str.split, sentences)))
        unseen = [word for word in distinct if word not in self._words]
        new_words = {word: number for number, word in enumerate(unseen, start=len(self._words))}
        known = ChainMap(new_words, self._words)
        numbers = {word: known[word] for word in distinct}
        running = chain.from_iterable(map(str.split, sentences))
        words = np.fromiter(map(numbers.__getitem__, running), np.int64, int(lengths.sum()))

        sentence = np.repeat(np.arange(len(sentences)), lengths)
        ends = np.cumsum(lengths)
        starts, grams = np.arange(len(words)), np.zeros(len(words), np.int64)
        orders, new_tables = [], []
        for order, table in enumerate(self._tables):
            fits = starts + order < ends[sentence[starts]]
            starts = starts[fits]
            keys = paired(grams[fits], words[starts + order])
            grams, found = look_up(table, keys)
            new_keys, new_numbers = np.unique(keys[~found], return_inverse=True)
            grams[~found] = len(table) + new_numbers
            pairs, times = np.unique(paired(sentence[starts], grams), return_counts=True)
            orders.append(Counts(*unpaired(pairs), times))
            new_tables.append(new_keys)
        return Counted(lengths, orders), new_words, new_tables


class Shared(NamedTuple):
    """For one order, each n-gram of a caption that is also in one of its references."""

    entry: Integers
    """Its place in the captions' `Counts`."""
    pair: Integers
    times: Integers
    """How often the reference has it."""


class Overlap(NamedTuple):
    """A pair is a caption with one of its references. A caption's pairs are consecutive."""

    captions: Counted
    first_pair: Integers
    pair_caption: Integers
    pair_reference: Integers
    pair_reference_length: Integers
    shared: list[Shared]


class ReferenceCounts:
    def __init__(self, counted: Counted, references_an_image: Integers) -> None:
        self._lengths = counted.lengths
        self._keys = [paired(counts.sentence, counts.gram) for counts in counted.orders]
        self._times = [counts.times for counts in counted.orders]
        self._sizes = references_an_image
        self._first = np.cumsum(references_an_image) - references_an_image

    def overlap(self, captions: Counted, images: Integers) -> Overlap:
        sizes = self._sizes[images]
        first_pair = np.cumsum(sizes) - sizes
        pair_caption, nth = _each_repeated(sizes)
        pair_reference = self._first[images][pair_caption] + nth
        shared = []
        for counts, keys, times in zip(captions.orders, self._keys, self._times, strict=True):
            entry, nth = _each_repeated(sizes[counts.sentence])
            pair = first_pair[counts.sentence[entry]] + nth
            places, found = look_up(keys, paired(pair_reference[pair], counts.gram[entry]))
            shared.append(Shared(entry[found], pair[found], times[places[found]]))
        lengths = self._lengths[pair_reference]
        return Overlap(captions, first_pair, pair_caption, pair_reference, lengths, shared)


def _each_repeated(times: Integers) -> tuple[Integers, Integers]:
    """[2, 3] → [0, 0, 1, 1, 1] and [0, 1, 0, 1, 2]."""
    which = np.repeat(np.arange(len(times)), times)
    return which, np.arange(len(which)) - (np.cumsum(times) - times)[which]
