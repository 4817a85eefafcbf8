import pytest

from cutline.text.large_replies import why_no_caption, without_opening


@pytest.mark.parametrize(
    ("reply", "caption"),
    [
        ("The image shows a red flower.", "A red flower."),
        ("In this image I can see a dog.", "A dog."),
        ('Sure! Here is the alt text: "A photo of a **cat**."', "A cat."),
        ("This is a picture of iPhones.", "iPhones."),
        ("A picture frame on a wall.", "A picture frame on a wall."),
        ("The photo album is open.", "The photo album is open."),
        ('"Stop" on a sign, beside "Go"', '"Stop" on a sign, beside "Go"'),
        ("Eine rote Blume.", "Eine rote Blume."),
    ],
)
def test_an_opening_goes_and_the_rest_stays(reply, caption):
    assert without_opening(reply) == caption


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("I'm sorry, but I can't help with that.", "a refusal"),
        ("Please provide an image.", "a refusal"),
        ("A dog and a cat and a cat and a cat and a cat and", "a loop"),
        ("...", "no words"),
        ('A sign that says "Sorry, we are closed".', None),
        ("A red disc beside a red cross.", None),
        ("一朵红色的花。", None),
    ],
)
def test_loops_and_refusals_are_no_captions(text, cause):
    assert why_no_caption(text) == cause
