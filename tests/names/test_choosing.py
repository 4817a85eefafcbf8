"""Over a bank in which every prompt has its own axis, so that a picture can be spelled out."""

import numpy as np
import pytest

from cutline.names import lists
from cutline.names.bank import Bank
from cutline.names.finding import findings_in
from cutline.names.keywords import keywords_of
from cutline.names.nouns import OTHERS, learn_scales, nouns_in
from cutline.names.own import with_own_names
from cutline.names.plain import plain_caption

LIST = """
[animal]
broad = true
colours = true
settings = ["{} in the grass", "{} in a pile", "{} with a dog"]
names = '''
dog: beagle, basset
otter, ~plankton
'''

[things]
vague = true
like = "a cup"
names = "cup, hot dog, ^Eiffel Tower, chat {a screenshot of a chat}"

[person]
names = "person [a man]"

[word]
role = "word"
vague = true
broader = "person"
like = "a person"
names = "woman"
"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("lists")).joinpath("a.toml").write_text(LIST)
    with pytest.MonkeyPatch.context() as changes:
        changes.setattr(lists, "_EVERYDAY", folder)
        draft = lists.everyday()
    prompts = list(dict.fromkeys([*draft.name_prompts, *draft.way_prompts]))
    axes = dict(zip(prompts, np.eye(len(prompts) + 1), strict=False))
    vectors = (
        np.stack([axes[it] for it in own]) for own in (draft.name_prompts, draft.way_prompts)
    )
    bank = Bank.of_vectors(draft.listing(), *vectors, centre=np.zeros(len(prompts) + 1))

    def embedding(fits):
        whole = [next(it for it in axes if it.endswith(f" {end}.")) for end in fits]
        vector = sum(axes[prompt] * fit for prompt, fit in zip(whole, fits.values(), strict=True))
        vector[-1] = (1 - vector @ vector) ** 0.5
        return vector

    return bank, embedding


def found_in(world, fits, bank=None):
    return findings_in(bank or world[0], world[1](fits)[None])[0]


@pytest.mark.parametrize(
    ("fits", "caption"),
    [
        ({"a beagle": 0.15, "a basset": 0.1}, "A beagle."),
        ({"a beagle": 0.15, "a basset": 0.15}, "A dog."),
        ({"a beagle": 0.13, "a basset": 0.13, "a cup": 0.133}, "A dog."),
        ({"of an animal": 0.15, "an otter": 0.1}, "An animal."),
        ({"an otter": 0.15, "an orange animal": 0.1}, "An orange otter."),
        (
            {"an otter": 0.15, "a red animal": 0.1, "a blue animal": 0.1, "pink animal": 0.1},
            "An otter.",
        ),
        ({"an otter": 0.15, "several animals": 0.1, "in the grass": 0.1}, "Otters in the grass."),
        ({"an otter": 0.15, "in a pile": 0.1}, "Otters in a pile."),
        (
            {"an otter": 0.15, "drawing of an animal": 0.1, "the grass": 0.1},
            "A drawing of an otter.",
        ),
        (
            {"an otter": 0.15, "sketch of an animal": 0.1, "black and white animal": 0.1},
            "A sketch of an otter.",
        ),
        ({"plankton": 0.15, "several animals": 0.1, "green animal": 0.1}, "Green plankton."),
        ({"eiffel tower": 0.15, "several cups": 0.1}, "The Eiffel Tower."),
        ({"a chat": 0.15, "painting of a cup": 0.1}, "A screenshot of a chat."),
        ({"a woman": 0.2, "a man": 0.1}, "A person."),
    ],
)
def test_a_plain_caption_says_only_what_the_encoder_is_sure_of(world, fits, caption):
    assert plain_caption(found_in(world, fits)) == caption


def test_keywords_leave_out_rivals_words_for_people_and_all_that_fits_badly(world):
    found = found_in(world, {"a beagle": 0.15, "a basset": 0.13, "a cup": 0.135, "a woman": 0.1})
    assert keywords_of(found, [], 10) == ("beagle", "dog", "animal", "cup")
    assert keywords_of(found, [], 2) == ("beagle", "dog")
    nouns = nouns_in("A woman with a hot dog.", found, {OTHERS: (100, 0.05)})
    assert keywords_of(found, nouns, 4) == ("beagle", "person", "dog", "animal")
    assert keywords_of(found_in(world, {"a cup": 0.02}), [], 10) == ()


def test_a_nouns_support_is_the_log_odds_of_its_fit(world):
    bank, embedding = world
    random, has_it = np.random.default_rng(0), np.arange(4000) % 4 == 0
    pictures = np.stack([embedding({"a cup": it}) for it in random.normal(0.08 * has_it, 0.02)])
    scales = learn_scales(bank, pictures, [["Two cups." if it else "Nothing."] for it in has_it])
    for fit in (0.0, 0.04, 0.07):
        (noun,) = nouns_in("Some cups", found_in(world, {"a cup": fit}), scales)
        expected = (fit**2 - (fit - 0.08) ** 2) / (2 * 0.02**2)
        assert noun.support == pytest.approx(expected, abs=0.5)


def test_a_translation_is_a_keyword_beside_its_twin_and_stays_out_of_captions(world):
    bank, embedding = world
    vectors = np.stack([embedding({"of a dog": 0.95}), embedding({"a cup": 0.95})])
    vectors[:, -1] = 0
    larger = with_own_names(bank, ["Hund", "Tasse", "Hund"], lambda prompts: vectors)
    found = found_in(world, {"a beagle": 0.15, "of a dog": 0.11}, larger)
    assert plain_caption(found) == "A beagle."
    assert keywords_of(found, [], 10) == ("Hund", "beagle", "dog", "animal")
    assert with_own_names(larger, ["Tasse"], None) is larger
