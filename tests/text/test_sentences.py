import pytest

from cutline import Caption


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("a dog 's 2 bones", "A dog 's 2 bones."),
        ("3 cats in NYC", "3 cats in NYC."),
        ("собака бежит", "Собака бежит."),
        ("ǆungla", "ǅungla."),
        ("ძაღლი", "ძაღლი."),
        ("两只狗在雪地上", "两只狗在雪地上。"),
        ("犬が走っている", "犬が走っている。"),
        ("كلب في الثلج", "كلب في الثلج."),
        ("एक कुत्ता दौड़ रहा है", "एक कुत्ता दौड़ रहा है।"),
        ("สุนัขวิ่ง", "สุนัขวิ่ง"),
        ("good morning ❤️", "Good morning ❤️"),
        ("at the beach #summer", "At the beach #summer"),
        ("Done.", "Done."),
        ("iPhone case (black)", "iPhone case (black)."),
        ("wool, 100%", "Wool, 100%."),
        ("nur 49,99 €", "Nur 49,99 €."),
        ("(Really!)", "(Really!)"),
    ],
)
def test_a_sentence_begins_and_ends_as_its_script_does(text, sentence):
    assert Caption(text, 0).sentence == sentence
