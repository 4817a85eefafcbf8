import itertools
import zlib

import numpy as np
from hypothesis import strategies as st
from vocabularies import vocabulary_of

from cutline.search import State
from cutline.search.beam import search
from cutline.search.plan import Plan
from cutline.search.rules import Spelling

WORDS = ["a", "b", "ab", "ca"]
CODES = ["radix", "variable-radix", "word", "character"]
codes, seeds = st.sampled_from(list(CODES)), st.integers(0, 10**6)


class Toy:
    """A decoder whose scores are a random function of the image and of all the symbols so far."""

    def __init__(self, code, end_bias=0.0):
        self.vocabulary = vocabulary_of(
            dict.fromkeys(WORDS, 5) | {"x": 4, "y": 4}, code, 3, min_count=5
        )
        self.end_bias = end_bias

    def scores(self, past):
        logits = 2 * np.random.default_rng(past).normal(size=self.vocabulary.symbols)
        logits[self.vocabulary.end] += self.end_bias
        return (logits - np.log(np.exp(logits).sum())).astype(np.float32)

    @staticmethod
    def after(image, past, symbol):
        return zlib.crc32(f"{image} {past} {symbol}".encode())

    def step(self, state, symbols):
        pasts = np.vectorize(self.after)(state.image[0][:, None], state.hypothesis[0], symbols)
        scores = np.array([[self.scores(past) for past in row] for row in pasts])
        return scores, None, State(state.image, (pasts,))

    def start(self, images):
        return State((np.array(images),), (np.zeros((len(images), 1), np.int64),))

    def run(self, images, width, max_words=3, **plan):
        plan = Plan(width, max_words, **plan)
        return search(self.step, self.start(images), Spelling(self.vocabulary), plan, images)

    def search(self, images, beam, **plan):
        return [best for (best,) in self.run(images, beam, **plan)]

    def words(self, symbols):
        return self.vocabulary.decode(symbols).split()

    def log_probability(self, image, symbols):
        past, total = 0, 0.0
        for given_symbol, symbol in itertools.pairwise([self.vocabulary.start, *symbols]):
            past = self.after(image, past, given_symbol)
            total += self.scores(past)[symbol]
        return total

    def captions(self, max_words=3):
        return [
            (*self.vocabulary.encode(words), self.vocabulary.end)
            for length in range(1, max_words + 1)
            for words in itertools.product(WORDS, repeat=length)
        ]


def repeats(words, size):
    runs = [tuple(words[at : at + size]) for at in range(len(words) - size + 1)]
    return len(set(runs)) < len(runs)
