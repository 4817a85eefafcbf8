import pytest
from guessing import CASES, found_leaning_to, scales

from cutline.inference.wording import reworded_words
from cutline.names.gender import neutral_words, reworded
from cutline.search.word_details import Word


@pytest.mark.parametrize(("leaning", "guessed", "expected"), CASES)
def test_a_gender_is_said_only_where_the_encoder_bears_it_out(leaning, guessed, expected):
    replaced = neutral_words(guessed, found_leaning_to(leaning), scales())
    assert reworded(guessed, replaced) == expected
    words = reworded_words([Word(it, 1.0, None) for it in guessed.split()], replaced)
    assert [it.text for it in words] == expected.split()


def test_a_model_that_never_learned_those_nouns_says_what_its_decoder_did():
    assert not neutral_words("A man.", found_leaning_to("woman"), {"": (100, 0.05)})
