"""What a decoder might say, and the default model's bank to put it right by."""

from functools import cache

from cutline.inference.confidence import Confidence
from cutline.model.folder import ModelFolder
from cutline.names.bank import Bank
from cutline.names.finding import findings_in

# The name that the picture is like, what the decoder says, and what the caption should.
CASES = [
    ("man", "A man taking a picture of himself.", "A man taking a picture of himself."),
    ("woman", "A man taking a picture of himself.", "A person taking a picture of themselves."),
    ("girl", "A little girl and her dog.", "A little girl and her dog."),
    ("boy", "A little girl and her dog.", "A little child and their dog."),
    ("man", "Women with a cat beside her.", "People with a cat beside them."),
    ("man", "A woman's hand holds a ladybug.", "A person's hand holds a ladybug."),
    ("woman", "A man and a woman with his kite.", "A man and a woman with his kite."),
    ("woman", "A dog chews his bone.", "A dog chews his bone."),
]
# The chosen name, what the decoder says, and what the caption should.
POINTED = [
    ("tennis", "Playing ꝑ on a ꝑ court.", "Playing tennis on a tennis court."),
    ("soccer", "A ꝑ ball.", "A soccer ball."),
    ("rice", "A ꝑ sits on a plate.", "Rice sits on a plate."),
    ("rice", "A ꝑ stands out.", "Rice stands out."),
]


@cache
def _bank():
    return Bank.of(ModelFolder.open("default"))


@cache
def scales():
    return Confidence.of(ModelFolder.open("default")).nouns


def found_leaning_to(name):
    return findings_in(_bank(), _bank().rows("names", _bank().spellings[name]))[0]
