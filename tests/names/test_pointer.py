import pytest
from guessing import POINTED, found_leaning_to

from cutline.names.lists import read_entry
from cutline.names.pointer import filled, named, pointed


def name(entry):
    return read_entry(entry)[0]


@pytest.mark.parametrize(
    ("caption", "learned", "used", "said"),
    [
        ("A zebra in the grass.", "zebra", "elk", "An elk in the grass."),
        ("An elephant by an egret.", "elephant", "koala", "A koala by an egret."),
        ("Two zebras, and a zebra.", "zebra", "goose", "Two geese, and a goose."),
        ("Zebras graze.", "zebra", "guinea pig", "Guinea pigs graze."),
        ("A pizza on a plate.", "pizza", "~sushi", "Sushi on a plate."),
        ("People at a tower.", "tower", "^Eiffel Tower", "People at the Eiffel Tower."),
        ("A small dog.", "dog", "owl", "A small owl."),
        ("Two knives.", "knife", "+scissors", "Two scissors."),
        ("A hot dog.", "hot dog", r"a\1b", r"An a\1b."),
        ("A banana cat-like catalog.", "cat", "dog", "A banana cat-like catalog."),
        ("A pizza pizzeria in Pisa pizza.", "pizza", "owl", "An owl pizzeria in Pisa owl."),
    ],
)
def test_a_caption_learned_with_one_name_reads_well_with_another(caption, learned, used, said):
    assert filled(pointed(caption, name(learned)), name(used)) == said
    assert filled(pointed(caption, name(learned)), name(learned)) == caption


@pytest.mark.parametrize(("chosen", "caption", "said"), POINTED)
def test_an_article_that_belongs_to_the_next_noun_stays(chosen, caption, said):
    assert named(caption, found_leaning_to(chosen)) == said
