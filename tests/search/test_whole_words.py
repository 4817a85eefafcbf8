import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_decoder import CODES, WORDS, Toy, codes, repeats, seeds
from vocabularies import exact_vocabulary_of

from cutline.errors import NotNumbersError
from cutline.search import whole_words
from cutline.text.exact import split_exactly
from cutline.text.words import split_words

WHOLE = {"whole_words": True}


def plain_search(toy, image, width, penalty, max_words=3):
    """Beam search as for a decoder that takes a word at each step."""
    end, beam = toy.vocabulary.end, [((), ())]
    while any(symbols[-1:] != (end,) for _, symbols in beam):
        longer = []
        for words, symbols in beam:
            if symbols[-1:] == (end,):
                longer.append((words, symbols))
                continue
            for word in WORDS if len(words) < max_words else ():
                longer.append(((*words, word), (*symbols, *toy.vocabulary.codes[word])))
            if words:
                longer.append(((*words, None), (*symbols, end)))
        longer.sort(key=lambda it: -toy.log_probability(image, it[1]) / len(it[0]) ** penalty)
        beam = longer[:width]
    return [symbols[:-1] for _, symbols in beam]


@given(st.sampled_from(["radix", "variable-radix"]), seeds)
def test_beam_one_takes_the_likeliest_word_each_time(code, image):
    toy = Toy(code)
    assert toy.search([image], 1, **WHOLE)[0].symbols == plain_search(toy, image, 1, 0)[0]


@pytest.mark.parametrize("code", ["radix", "variable-radix", "character"])
@pytest.mark.parametrize("penalty", [0, 0.7])
def test_it_finds_what_a_search_by_words_finds_more_often_than_one_by_symbols(code, penalty):
    toy, images = Toy(code, end_bias=-1), list(range(40))
    expected = [plain_search(toy, image, 2, penalty)[0] for image in images]

    def agreeing(**how):
        found = toy.search(images, 2, length_penalty=penalty, **how)
        return sum(it.symbols == symbols for it, symbols in zip(found, expected, strict=True))

    assert agreeing(**WHOLE) >= max(36, agreeing() + 1)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(
    ("penalty", "no_repeat", "opening"), [(0, 0, []), (1.0, 0, []), (2.0, 2, []), (0, 1, ["ab"])]
)
def test_a_wide_beam_finds_the_n_best_with_lengths_in_words(code, penalty, no_repeat, opening):
    toy = Toy(code, end_bias=-1)
    allowed = [
        caption
        for caption in toy.captions()
        if (words := toy.words(caption[:-1]))[:-1][: len(opening)] == opening
        and not (no_repeat and repeats(words, no_repeat))
    ]
    allowed.sort(key=lambda it: -toy.log_probability(7, it) / (len(toy.words(it)) + 1) ** penalty)
    (found,) = toy.run(
        [7], 200, results=5, length_penalty=penalty, no_repeat=no_repeat,
        opening=tuple(toy.vocabulary.encode(opening)), **WHOLE,
    )  # fmt: skip
    assert [it.symbols for it in found] == [it[:-1] for it in allowed[:5]]
    expected = [toy.log_probability(7, it) for it in allowed[:5]]
    assert [it.log_probability for it in found] == pytest.approx(expected, abs=1e-4)


@given(codes, st.lists(seeds, min_size=2, max_size=4), st.integers(1, 4), st.sampled_from([0, 1]))
def test_a_batch_equals_its_images_one_by_one(code, images, beam, penalty):
    toy, plan = Toy(code), {"results": beam, "length_penalty": penalty, **WHOLE}
    assert toy.run(images, beam, **plan) == [toy.run([it], beam, **plan)[0] for it in images]


@given(codes, seeds, st.integers(1, 4), st.sampled_from([-30.0, 0.0, 30.0]), st.integers(1, 2))
def test_there_is_a_caption_however_few_paths_may_run(code, image, beam, bias, room):
    toy = Toy(code, end_bias=bias)
    with pytest.MonkeyPatch.context() as changes:
        changes.setattr(whole_words, "most_running", lambda width: room)
        (found,) = toy.search([image], beam, length_penalty=0.7, **WHOLE)
    assert (*found.symbols, toy.vocabulary.end) in toy.captions()


def test_scores_that_are_not_numbers_are_refused():
    with pytest.raises(NotNumbersError):
        Toy("radix", end_bias=np.nan).search([1], 3, **WHOLE)


EXACT = exact_vocabulary_of(["A dog, a Dog.", "狗 DOG dogs"], base=16)
SEARCHES = [{}, WHOLE, {"temperature": 1.0}]


@settings(max_examples=30)
@given(seeds, st.sampled_from(SEARCHES))
def test_a_decoder_that_knows_nothing_writes_valid_text(image, how):
    (toy := Toy("word")).vocabulary = EXACT
    for found in toy.run([image], 3, max_words=6, results=3, **how)[0]:
        text = EXACT.decode(found.symbols)
        assert "\ufffd" not in text
        assert not any(unicodedata.category(it) in ("Cc", "Cs") for it in text)


class Parrot(Toy):
    """It likes one text best, then those that only differ from it late."""

    def __init__(self, text):
        self.vocabulary, self.liked = EXACT, [*EXACT.encode(split_exactly(text)), EXACT.end]

    def step(self, state, symbols):
        said = state.hypothesis[0]
        scores = np.full((*symbols.shape, EXACT.symbols), -8, np.float32)
        scores[:, :, EXACT.end] = -7
        scores[:, :, self.liked[min(said.max(), len(self.liked) - 1)]] = -0.1
        return scores, None, state._replace(hypothesis=(said + 1,))


@pytest.mark.parametrize("how", SEARCHES[:2])
@pytest.mark.parametrize("text", ["A dog, a Dog.", "a DOG a dog", "Zoë 1 zoë 1", "狗狗狗"])
def test_exact_text_repeats_no_words_whatever_their_case_and_punctuation(text, how):
    def said(no_repeat):
        (found,) = Parrot(text).search([0], 1, max_words=9, no_repeat=no_repeat, **how)
        return EXACT.decode(found.symbols)

    assert said(0) == text
    assert repeats(split_words(text), 2)
    assert not repeats(split_words(said(2)), 2)


class FullStops(Toy):
    """It says "A dog", with or without a stop, and likes more stops better than other words."""

    def __init__(self):
        self.vocabulary, self.steps = exact_vocabulary_of(["A dog."] * 9, base=64), 0

    def step(self, state, symbols):
        self.steps += 1
        first, second, stop = self.vocabulary.encode(split_exactly("A dog."))
        scores = np.full((*symbols.shape, self.vocabulary.symbols), -900, np.float32)
        scores[symbols == self.vocabulary.start, first] = scores[symbols == first, second] = 0
        scores[symbols == second, stop] = scores[symbols == stop, self.vocabulary.end] = -0.1
        scores[symbols == second, self.vocabulary.end] = scores[symbols == stop, stop] = -3
        return scores, None, state


def test_search_does_not_go_on_adding_stops_to_a_caption_that_has_ended():
    toy = FullStops()
    (found,) = toy.search([0], 2, max_words=40, length_penalty=0.7, **WHOLE)
    assert toy.vocabulary.decode(found.symbols) == "A dog."
    assert toy.steps < 8
