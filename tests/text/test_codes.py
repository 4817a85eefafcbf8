import math
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from real_data import DATA, needs_real_data
from vocabularies import text_settings, vocabulary_of

import cutline
from cutline.recipe import TextSettings
from cutline.text.codes import CODES, grown, kept_tokens, min_count_for, word_splitter
from cutline.text.radix import digits_needed, fixed_radix, variable_radix
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import UNKNOWN, split_words


def test_radix_spells_the_papers_example():
    codes = fixed_radix(9962, 128, 2)
    assert (codes[0], codes[2118]) == ((0, 0), (16, 70))


@given(
    st.sampled_from([fixed_radix, variable_radix]),
    st.integers(1, 700),
    st.integers(2, 30),
    st.integers(0, 2),
)
def test_codes_are_prefix_free_in_their_base_and_never_longer_for_a_commoner_word(
    spell, words, base, spare_digits
):
    codes = spell(words, base, digits := digits_needed(words, base) + spare_digits)
    assert len(codes) == words
    assert all(0 <= symbol < base for spelled in codes for symbol in spelled)
    assert not any(later[: len(earlier)] == earlier for earlier, later in pairwise(sorted(codes)))
    assert [len(it) for it in codes] == sorted(map(len, codes))
    assert len(codes[-1]) == digits if spell is fixed_radix else len(codes[-1]) <= digits
    assert base ** (digits - spare_digits - 1) < max(words, 2)


@pytest.mark.parametrize("words", [257, 2537, 9962, 65536])
def test_variable_radix_reserves_as_few_first_digits_as_will_do(words):
    singles = sum(len(code) == 1 for code in variable_radix(words, 256, 2))
    assert singles == 256 - math.ceil((words - 256) / 255)


def test_the_unknown_word_is_ranked_like_any_other():
    vocabulary = vocabulary_of({"a": 9, "dog": 5, "x": 3, "y": 4}, "radix", 2, min_count=5)
    assert vocabulary.codes == {"a": (0, 0), UNKNOWN: (0, 1), "dog": (1, 0)}
    assert (vocabulary.start, vocabulary.end, vocabulary.symbols) == (2, 3, 4)


def test_only_the_commonest_words_are_kept_if_a_number_is_set():
    kept = kept_tokens({"c": 2, "a": 9, "b": 5, "d": 1}, TextSettings(min_count=1, keep=2))
    assert kept == {"a": 9, "b": 5, UNKNOWN: 3}


def test_a_small_corpus_gets_a_lower_minimum_count():
    rare = Counter({f"rare{n}": 1 for n in range(20)} | {f"some{n}": 3 for n in range(20)})
    auto = TextSettings(min_count="auto")
    assert [min_count_for(rare | Counter(a=it), auto) for it in (100, 1000, 10000)] == [1, 3, 5]


def pieces_of(vocabulary, word):
    return [vocabulary.pieces[symbol] for symbol in vocabulary.codes[word]]


def test_characters_spell_a_word_and_its_space_but_an_unspaced_one_alone():
    vocabulary = vocabulary_of({"dog": 2, "go": 1, "狗": 1}, "character", 2)
    assert pieces_of(vocabulary, "dog") == ["d", "o", "g", " "]
    assert len(vocabulary.codes["狗"]) == 1
    assert vocabulary.symbols == len("dog 狗") + len([UNKNOWN, "start", "end"])


def test_subwords_keep_a_common_word_whole_and_split_a_rare_one():
    text = TextSettings(code="subword", base=16, min_count=1)
    vocabulary = CODES["subword"](kept_tokens({"dog": 90, "run": 70, "dogged": 1}, text), text)
    assert pieces_of(vocabulary, "dog") == ["dog "]
    assert len(rare := pieces_of(vocabulary, "dogged")) > 1
    assert "".join(rare) == "dogged "
    assert vocabulary.symbols == 18


words = st.text("abcé狗 🐕#'s", min_size=3, max_size=150).map(lambda it: ["a", *split_words(it)])


@pytest.mark.parametrize("code", CODES)
@settings(max_examples=25)
@given(base=st.integers(2, 5), corpora=st.tuples(words, words, words))
def test_a_growing_vocabulary_keeps_every_code_and_spells_the_new_words(code, base, corpora):
    old = vocabulary_of(Counter(corpora[0]), code, base)
    for corpus in corpora[1:]:
        # Reading it back checks that no code begins another, or lies outside the symbols.
        new = Vocabulary.from_json(grown(old, corpus, text_settings(code, base)).to_json())
        assert old.codes.items() <= new.codes.items()
        assert (new.start, new.end) == (old.start, old.end)
        assert new.split(new.encode(corpus)) == ([new.codes[word] for word in corpus], ())
        assert code != "radix" or len(set(map(len, new.codes.values()))) == 1
        old = new


def test_new_words_take_free_codes_before_new_first_digits():
    old = vocabulary_of(dict.fromkeys("abcd", 1), "variable-radix", 3)
    assert sorted(old.codes.values()) == [(0,), (1,), (2, 0), (2, 1), (2, 2)]
    new = grown(old, ["a", "w", "x", "y", "z"], text_settings("variable-radix", 3))
    assert [new.codes[it] for it in "wxyz"] == [(5, 0), (5, 1), (5, 2), (6, 0)]
    newer = grown(new, ["v"], text_settings("variable-radix", 3))
    assert (newer.codes["v"], newer.symbols) == ((6, 1), new.symbols)


def test_lemmatising_is_an_option():
    caption = "Two dogs were running past children"
    assert word_splitter(TextSettings())(caption) == caption.lower().split()
    lemmas = word_splitter(TextSettings(lemmatise=True))(caption)
    assert [lemmas[at] for at in (1, 2, 5)] == ["dog", "be", "child"]


@needs_real_data
def test_on_flickr8k_variable_radix_cuts_a_caption_from_22_5_symbols_to_13_6():
    facts = cutline.inspect(DATA / "flickr8k", settings={"text.max_words": 20})
    assert (facts["images"], facts["captions"]) == (8091, 40455)
    sizes = {name: split["images"] for name, split in facts["splits"].items()}
    assert sizes == {"train": 6000, "val": 1000, "test": 1000, "unassigned": 91}
    steps = [facts["codes"][code]["steps"] for code in ("radix", "variable-radix")]
    assert steps == pytest.approx([22.5, 13.6], abs=0.05)
