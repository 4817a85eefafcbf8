"""The everyday names, and the bank that the default model has of them."""

import re

import pytest

from cutline.model.folder import ModelFolder
from cutline.names.bank import Bank
from cutline.names.lists import everyday

NEVER = """man woman boy girl child baby lady guy muslim christian jew jewish hindu buddhist asian
african gay lesbian fat obese ugly old poor homeless disabled patient criminal terrorist protester
hijab turban burqa kippah nun priest breast nipple buttocks butt crotch cleavage bra panties
underwear lingerie thong tit cock pussy ass bitch booby coon gypsy squaw eskimo negro midget
""".split()


@pytest.fixture(scope="module")
def bank():
    return Bank.of(ModelFolder.open("default"))


def test_the_default_models_bank_is_made_of_todays_lists(bank):
    assert everyday().listing() == bank.listing
    assert 9_500 < len(bank.names) < 11_000


def test_no_name_on_offer_sorts_people_or_insults_them(bank):
    offered = {it.text.lower() for it, ok in zip(bank.names, bank.is_offered, strict=True) if ok}
    assert not offered & set(NEVER)
    assert not [it for it in offered if not re.fullmatch(r"[\w' .&/-]+", it)]
    people = [it.with_article() for it in bank.names if "person" in it.phrase]
    assert not [it for it in people if set(it.split()) & set(NEVER)]


@pytest.mark.parametrize(
    ("one", "many"),
    [
        ("a goose", "geese"), ("an hourglass", "hourglasses"), ("a unicycle", "unicycles"),
        ("an SUV", "SUVs"), ("a person", "people"), ("a glass of beer", "glasses of beer"),
        ("a sheep", "sheep"), ("rice", ""), ("scissors", ""), ("the Eiffel Tower", ""),
    ],
)  # fmt: skip
def test_names_have_their_articles_and_plurals(bank, one, many):
    assert (one, many) in {(it.with_article(), it.plural) for it in bank.names}
