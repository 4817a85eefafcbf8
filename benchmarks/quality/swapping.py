"""Whether the reference-free score prefers a person's caption to it with one object swapped."""

import random
import re
from argparse import Namespace

from showing import show_mean

from cutline.corpus.reader import read_corpus
from cutline.events import ignore
from cutline.metrics.objects import objects_in
from cutline.metrics.statistics import image_scores
from cutline.networks.grounder import Grounder

_PAIRS = 1000


def run(asked: Namespace) -> None:
    """The new object is drawn as often as captions name it, from those that no reference has."""
    examples, rng = read_corpus(asked.data / "coco-6k").split(asked.split), random.Random(0)
    worded = [[re.findall(r"\w+", text.lower()) for text in it.captions] for it in examples]
    everywhere = [word for own in worded for words in own for word in words if objects_in(word)]
    pairs = []
    for example, own in zip(examples, worded, strict=True):
        present = set().union(*(objects_in(" ".join(words)) for words in own))
        for words in own:
            if places := [at for at, word in enumerate(words) if objects_in(word)]:
                at = rng.choice(places)
                absent = [it for it in rng.sample(everywhere, 200) if not objects_in(it) & present]
                alike = [it for it in absent if it.endswith("s") == words[at].endswith("s")]
                swapped = [*words[:at], (alike or absent)[0], *words[at + 1 :]]
                pairs.append((example, " ".join(words), " ".join(swapped)))
    pictures, true, false = zip(*rng.sample(pairs, _PAIRS), strict=True)
    grounder = Grounder(ignore)
    kept, changed = (image_scores([grounder(pictures, it)])["siglip2"] for it in (true, false))
    show_mean("% in which the person's caption scores higher", kept > changed, 100)
