"""Any text survives the trip to symbols and back."""

import json
import random
import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from vocabularies import exact_vocabulary_of, vocabulary_of

from cutline.recipe import TextSettings
from cutline.text.codes import grown, kept_tokens, made_exact
from cutline.text.exact import split_exactly
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import split_words

CAPTIONS = [
    "H&M suit in 100% cotton, sizes S/M/L.",
    "Only $49.99!",
    "Ein großer Hund läuft über die Straße",
    "iPhone 15 Pro (black) – “as new”",
    "两只狗，在 雪地上T恤。",
    "كلب في الثلج، يركض",
    "ΟΔΟΣ İstanbul ǅ ß",
    "the dog's ball , the dog 's ball, the dog’s",
    "👨‍👩‍👧 🇩🇪❤️",
    "  two  spaces\tand\r\nlines ",
    "<unk> <end>",
    "␈␎a ␏␛41␟",
    "\ufeffa\x00",
]
# What the splitter treats specially, which arbitrary text seldom brings together.
TRICKY = st.text(" '’sSaA1.,-&#@_␈␎␛␟狗，ßİΣ\u0301\u200d\u20e3\n🙂")
texts = st.lists(st.text() | TRICKY | st.sampled_from(CAPTIONS), max_size=4).map("".join)


def stored(vocabulary):
    return Vocabulary.from_json(vocabulary.to_json())


def adapted(captions):
    old = made_exact(vocabulary_of(Counter(split_words(" ".join(CAPTIONS))), "variable-radix", 16))
    text = TextSettings(code="variable-radix", base=16, exact=True, lowercase=False, min_count=1)
    counts = Counter(word for caption in captions for word in split_exactly(caption))
    return grown(old, list(kept_tokens(counts, text, old.codes)), text, alone=4)


VOCABULARIES = [
    stored(exact_vocabulary_of(CAPTIONS * 5, min_count=10)),
    stored(exact_vocabulary_of(CAPTIONS, "radix", 4)),
    stored(exact_vocabulary_of(["a"], "word")),
    stored(adapted(CAPTIONS[:3])),
]


@settings(max_examples=200)
@given(texts)
def test_any_text_comes_back_from_any_vocabulary(text):
    for vocabulary in VOCABULARIES:
        symbols = vocabulary.encode(split_exactly(text))
        assert vocabulary.decode(symbols) == unicodedata.normalize("NFC", text)


@settings(max_examples=40)
@given(st.lists(texts, min_size=1, max_size=4), st.integers(1, 6))
def test_a_vocabulary_can_be_learned_from_any_text(captions, min_count):
    vocabulary = stored(exact_vocabulary_of(captions * 5, min_count=min_count))
    for text in (*captions, *CAPTIONS):
        symbols = vocabulary.encode(split_exactly(text))
        assert vocabulary.decode(symbols) == unicodedata.normalize("NFC", text)


def test_a_word_that_was_never_seen_whole_is_spelled_in_learned_pieces():
    stems, endings = ("skate", "snow", "surf", "card", "key", "chalk"), ("board", "park", "shop")
    words = [stem + ending + more for stem in stems for ending in endings for more in ("", "s")]
    unseen = words.pop(words.index("snowboard"))
    vocabulary = exact_vocabulary_of(words, min_count=5)
    assert unseen not in vocabulary.codes
    assert 2 <= len(vocabulary.encode([unseen])) <= 3


def test_a_capital_shares_a_words_token_unless_the_word_usually_has_it():
    vocabulary = exact_vocabulary_of(["the dog"] * 2000 + ["Dog", "Hund"] * 3)
    dog, capital_dog, hund = (vocabulary.encode(split_exactly(it)) for it in ("dog", "Dog", "Hund"))
    assert capital_dog[1:] == dog
    assert len(hund) == 1


def test_the_symbols_do_not_grow_with_the_corpus_and_learning_repeats_itself():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefgh", k=rng.randint(2, 6))) for _ in range(3000)]
    small, large = exact_vocabulary_of(words[:20]), exact_vocabulary_of(words, min_count=2)
    assert small.symbols == large.symbols == 258
    assert large.size > 2 * small.size
    assert exact_vocabulary_of(words[::-1], min_count=2) == large


@pytest.mark.parametrize("change", [{"␛41␟": None}, {"a": "␛4"}, {"a": "a␈b"}])
def test_a_stored_vocabulary_that_could_not_spell_everything_is_refused(change):
    table = json.loads(VOCABULARIES[2].to_json())
    renamed = [(change.get(token, token), code) for token, code in table["words"]]
    table["words"] = [it for it in renamed if it[0] is not None]
    with pytest.raises(ValueError, match="exact text"):
        Vocabulary.from_json(json.dumps(table))
