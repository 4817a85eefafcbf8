"""What holds for any text at all."""

import unicodedata
from collections import Counter

from hypothesis import assume, given
from hypothesis import strategies as st

from cutline.errors import printable
from cutline.recipe import TextSettings
from cutline.tables import guard_cell, unguard_cell
from cutline.text.codes import CODES, kept_tokens
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import can_begin, join_words, split_words

PARTS = ["dog", "Ärger", "e\u0301", "'s", "3.5", "犬", "の", "，", "กิ", "كلب", "कुत्ता", "🐕", "#a"]
MIXED = st.lists(st.sampled_from([*PARTS, " ", " ", ", ", "-", "\n"])).map("".join)
TEXT = st.text(max_size=40) | MIXED


@given(TEXT)
def test_words_hold_no_space_and_do_not_depend_on_the_unicode_form(text):
    words = split_words(text)
    assert all(word == " " or word.split() == [word] for word in words)
    assert split_words(unicodedata.normalize("NFD", text)) == words


@given(MIXED)
def test_no_letter_is_lost_or_moved_between_a_caption_and_its_words(text):
    def letters(text):
        return [it for it in unicodedata.normalize("NFC", text.lower()) if it.isalnum()]

    assert letters(join_words(split_words(text))) == letters(text)


@given(st.lists(TEXT, min_size=1, max_size=4), st.sampled_from(sorted({*CODES} - {"subword"})))
def test_a_stored_vocabulary_spells_its_captions_back(captions, code):
    split = list(map(split_words, captions))
    counts = Counter(word for words in split for word in words)
    assume(any(map(can_begin, counts)))
    text = TextSettings(code=code, base=3, min_count=1)
    stored = Vocabulary.from_json(CODES[code](kept_tokens(counts, text), text).to_json())
    for words in split:
        assert stored.decode(stored.encode(words)) == join_words(words)


@given(TEXT | st.text("'=+-@\ta"))
def test_text_for_a_spreadsheet_or_a_terminal_stays_text(text):
    assert not guard_cell(text).startswith(tuple("=+-@\t\r"))
    assert unguard_cell(guard_cell(text)) == text
    assert len(f"<{printable(text)}>".splitlines()) == 1
    assert "\x1b" not in printable(text)
