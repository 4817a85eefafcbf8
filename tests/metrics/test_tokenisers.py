import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_data import DATA, needs_real_data
from toolkit import needs_java, toolkit_tokens

import cutline
from cutline.corpus.reader import read_corpus
from cutline.metrics.ptb import tokenise, tokenise_by_rules

# Each right-hand side is what the toolkit gives; a test below asks it again.
KNOWN = {
    "A dog, running.": "a dog running",
    "Don't, can't, cannot, gonna; it's the dogs' DOG’S": "do n't ca n't can not gon na it 's the dogs dog 's",
    "o'clock rock'n'roll y'all '90s 1990's 5'6\"": "o'clock rock 'n' roll y' all '90s 1990 's 5 6",
    "t-shirt a--b - 3.5-inch U.S.-made and/or w/ a/b/c/d": "t-shirt a b 3.5-inch u.s.-made and/or w / a/b/c / d",
    "(dog) [cat] {x} :)": "-lrb- dog -rrb- -lsb- cat -rsb- -lcb- x -rcb- :-rrb-",
    "1,000 10:30am $5.00 £5 50% #1 1 1/2 ½": "1,000 10:30 am $ 5.00 # 5 50 % # 1 1\xa01/2 1/2",
    "Mr. Lee on Main St. etc. No. 5 in. Wash. wash.": "mr. lee on main st. etc. no. 5 in wash. wash",
    "dog.cat dog!! dog... a dog., cat": "dog.cat dog !! dog a dog. cat",
    "“dog” 'sunny' «x» A&W a&w &amp; &quot;": "dog sunny x a&w a & w &",
    "café a—b a…b 😀 ❤ 你好，世界。 नमस्ते।": "café a b a b ❤ 你好 ， 世界 。 नमस्ते ।",
    "www.a.com http://a.com/b?c=d a@b.com #tag <unk>": "www.a.com http://a.com/b?c=d a@b.com #tag <unk>",
    "the letter B.": "the letter b",
    " . ": "",
}
PIECES = [word for text in KNOWN for word in text.split()] + "A The a dog TV 2 x I 10 No é".split()
JOINTS = [" "] * 12 + [
    ", ",
    ". ",
    "-",
    "/",
    "'s ",
    "' ",
    '" ',
    ' "',
    " (",
    ") ",
    ",",
    ".",
    ": ",
    "?",
    " & ",
]


@pytest.mark.parametrize("caption", KNOWN)
def test_tokens_are_the_toolkits(caption):
    assert tokenise(caption) == KNOWN[caption]


@needs_java
def test_the_toolkit_agrees_on_those_and_on_generated_text():
    assert toolkit_tokens(KNOWN, apart=True) == list(KNOWN.values())
    rng = random.Random(0)
    captions = [
        "".join(rng.choice(PIECES) + rng.choice(JOINTS) for _ in range(rng.randint(1, 5)))
        for _ in range(3000)
    ]
    expected = toolkit_tokens(captions, apart=True)
    assert {
        it: tokens for it, tokens in zip(captions, expected, strict=True) if tokenise(it) != tokens
    } == {}


@given(
    st.lists(
        st.sampled_from(
            "a B The St st Wash wash no cannot Gonna dog , , . etc".split() + [" "] * 12
        )
    )
)
def test_the_shortcut_for_plain_captions_equals_the_rules(pieces):
    assert tokenise("".join(pieces)) == tokenise_by_rules("".join(pieces))


@needs_java
@needs_real_data
@pytest.mark.parametrize("name", ["coco-scores/references.json", "flickr8k"])
def test_on_real_captions_999_in_1000_are_the_toolkits(name):
    captions = [
        text for it in read_corpus(DATA / name, pictures=False).examples for text in it.captions
    ]
    same = sum(tokenise(a) == b for a, b in zip(captions, toolkit_tokens(captions), strict=True))
    assert same >= 0.999 * len(captions)


@pytest.mark.parametrize(
    ("reference", "prediction", "tokeniser", "bleu1"),
    [
        ("一只狗在跑。", "一只猫在跑", "unicode", 80),
        ("น้ำดี", "น้ำตา", "unicode", 100 / 3),
        ("ನಾಯಿ ಓಡುತ್ತಿದೆ", "ನಾಯಿ ಮಲಗಿದೆ", "unicode", 50),
        ("كلب يركض", "كلب ينام", "ptb", 50),
    ],
)
def test_the_script_chooses_the_tokeniser_and_the_signature_names_it(
    reference, prediction, tokeniser, bleu1
):
    result = cutline.score({1: prediction}, {1: reference})
    assert f"|tok:{tokeniser}|" in result.signature
    assert result.scores["bleu1"] == pytest.approx(bleu1)


def test_a_flag_overrules_the_script():
    result = cutline.score(
        {1: "一只猫"}, {1: "一只狗"}, scoring=cutline.ScoreOptions(tokeniser="ptb")
    )
    assert "|tok:ptb|" in result.signature
    assert result.scores["bleu1"] == pytest.approx(0, abs=1e-6)
