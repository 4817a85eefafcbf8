from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_decoder import CODES, WORDS, Toy, codes, repeats, seeds

from cutline.search.beam import ensemble, search
from cutline.search.plan import Plan
from cutline.search.rules import Spelling
from cutline.text.words import UNKNOWN


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("image", range(4))
def test_a_wide_beam_finds_the_likeliest_of_all_captions(code, image):
    toy = Toy(code, end_bias=-1)
    best = max(toy.captions(), key=lambda symbols: toy.log_probability(image, symbols))
    (found,) = toy.search([image], beam=100)
    assert found.symbols == best[:-1]
    assert found.log_probability == pytest.approx(toy.log_probability(image, best), abs=1e-4)


@given(codes, seeds)
def test_beam_one_is_greedy(code, image):
    toy, spelled = Toy(code), ()
    while spelled not in (captions := toy.captions()):
        longer = {it[: len(spelled) + 1] for it in captions if it[: len(spelled)] == spelled}
        spelled = max(longer, key=lambda symbols: toy.log_probability(image, symbols))
    assert toy.search([image], beam=1)[0].symbols == spelled[:-1]


@given(codes, st.lists(seeds, min_size=2, max_size=4), st.integers(1, 4))
def test_a_batch_equals_its_images_one_by_one(code, images, beam):
    toy = Toy(code)
    assert toy.search(images, beam) == [toy.search([image], beam)[0] for image in images]


@given(codes, seeds, st.integers(1, 8), st.sampled_from([-30.0, 0.0, 30.0]))
def test_a_caption_is_real_words_never_none_and_ends_even_if_the_model_wont(
    code, image, beam, bias
):
    toy = Toy(code, end_bias=bias)
    (found,) = toy.search([image], beam)
    assert (*found.symbols, toy.vocabulary.end) in toy.captions()
    assert UNKNOWN not in toy.vocabulary.decode(found.symbols)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(
    ("penalty", "no_repeat", "opening"),
    [(0, 0, []), (1.0, 0, []), (0.6, 1, []), (2.0, 2, []), (0, 0, ["ab"]), (0, 1, ["b", "a"])],
)
def test_a_wide_beam_finds_the_n_best_of_the_captions_that_the_options_allow(
    code, penalty, no_repeat, opening
):
    toy = Toy(code, end_bias=-1)
    allowed = [
        caption
        for caption in toy.captions()
        if (words := toy.words(caption[:-1]))[:-1][: len(opening)] == opening
        and not (no_repeat and repeats(words, no_repeat))
    ]
    allowed.sort(key=lambda it: -toy.log_probability(7, it) / len(it) ** penalty)
    (found,) = toy.run(
        [7], 200, results=5, length_penalty=penalty, no_repeat=no_repeat,
        opening=tuple(toy.vocabulary.encode(opening)),
    )  # fmt: skip
    assert [it.symbols for it in found] == [it[:-1] for it in allowed[:5]]
    expected = [toy.log_probability(7, it) for it in allowed[:5]]
    assert [it.log_probability for it in found] == pytest.approx(expected, abs=1e-4)


@given(codes, seeds, st.integers(1, 3), st.sampled_from([None, 1.0]))
def test_forbidding_repeats_never_leads_into_a_dead_end(code, image, size, temperature):
    toy = Toy(code, end_bias=-30)
    (found,) = toy.search([image], 1, max_words=12, no_repeat=size, temperature=temperature)
    assert not repeats(words := toy.words(found.symbols), size)
    assert len(words) >= len(WORDS)


@pytest.mark.parametrize("temperature", [0.7, 2.0])
def test_samples_follow_the_models_distribution_at_their_temperature(temperature):
    toy = Toy("word")
    (drawn,) = toy.run([3], 4000, max_words=1, results=4000, temperature=temperature)
    counts = Counter(it.symbols[0] for it in drawn)
    symbols = toy.vocabulary.encode(WORDS)
    odds = np.exp([toy.log_probability(3, [symbol]) / temperature for symbol in symbols])
    assert [counts[it] / 4000 for it in symbols] == pytest.approx(odds / odds.sum(), abs=0.025)


def test_samples_depend_on_the_seed_and_not_on_the_batch():
    toy, plan = Toy("variable-radix"), {"results": 6, "temperature": 1.0}
    together = toy.run([1, 2, 3], 6, **plan)
    assert together == [toy.run([image], 6, **plan)[0] for image in (1, 2, 3)]
    assert together != toy.run([1, 2, 3], 6, seed=1, **plan)


def test_an_ensemble_averages_its_members_probabilities_at_every_step():
    toy = Toy("radix")

    def log_probability(caption):
        upto = [
            [toy.log_probability(it, caption[:n]) for n in range(len(caption) + 1)] for it in (1, 2)
        ]
        return np.log(np.exp(np.diff(upto)).mean(axis=0)).sum()

    step, state = ensemble([toy.step] * 2, [toy.start([1]), toy.start([2])])
    ((found,),) = search(step, state, Spelling(toy.vocabulary), Plan(100, 3))
    assert found.symbols == (best := max(toy.captions(), key=log_probability))[:-1]
    assert found.log_probability == pytest.approx(log_probability(best), abs=1e-4)
