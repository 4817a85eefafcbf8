"""Whether captions and keywords name what is in a photo, inside COCO's world and outside it.

--imagen is the folder of github.com/ajschumacher/imagen: five photos of each of 200 classes. Three
of each are for tuning, and two for reporting. WordNet is that of Debian's package wordnet-base.
"""

import re
from argparse import Namespace
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import numpy as np
from showing import show_mean

import cutline
from cutline.limits import LOW_CONFIDENCE


def run(asked: Namespace) -> None:
    if asked.imagen is None:
        print("This part needs --imagen.")
        return
    classes = groupby(sorted(asked.imagen.glob("*.jpg")), lambda it: it.name.partition("_")[0])
    part = slice(3, None) if asked.split == "test" else slice(3)
    photos = [photo for _, own in classes for photo in list(own)[part]]
    wordnet = WordNet(asked.share / "wordnet" / "data.noun")
    captioner = cutline.Captioner.load(asked.model)
    count = 10 if cutline.info(asked.model)["names"] else 0
    said = list(captioner.caption_many(photos, keywords=count))
    pairs = list(zip(photos, said, strict=True))
    named = np.array([mentions([it.text], wordnet.terms(photo, True)) for photo, it in pairs])
    confidences = np.array([it.confidence for it in said])
    show_mean("% named, by the class, a synonym or a narrower term", named, 100)
    show_mean("% withheld", confidences < LOW_CONFIDENCE, 100)
    for least in (LOW_CONFIDENCE, 0.3, 0.5, 0.7):
        kept = confidences >= least
        print(f"  from {least}: {kept.mean():.0%} are kept, and {named[kept].mean():.0%} named")
    if count:
        found = [mentions(it.keywords, wordnet.terms(photo, False)) for photo, it in pairs]
        show_mean("% with the class or a synonym among the keywords", found, 100)
        show_mean("keywords a photo", [len(it.keywords) for it in said])


def mentions(texts: Iterable[str], terms: Iterable[str]) -> bool:
    """In the singular or a regular plural."""
    spaced = " | ".join(texts).lower().replace("-", " ")
    forms = (re.escape(it.replace("-", " ")) for it in terms)
    plurals = (f"{it[:-1]}(y|ies)" if it.endswith("y") else f"{it}(e?s)?" for it in forms)
    return any(re.search(rf"\b{it}\b", spaced) for it in plurals)


class WordNet:
    def __init__(self, nouns: Path) -> None:
        self._senses = {}
        for line in nouns.read_text(encoding="latin-1").splitlines():
            if not line.startswith(" "):
                fields = line.partition("|")[0].split()
                end = 4 + 2 * int(fields[3], 16)
                narrower = [fields[at + 1] for at in range(end, len(fields)) if fields[at] == "~"]
                self._senses[fields[0]] = fields[4:end:2], narrower

    def terms(self, photo: Path, with_narrower: bool) -> set[str]:
        sense, _, name = photo.stem.split("_", 2)
        words, waiting = [name], [sense[1:]]
        while waiting:
            own, narrower = self._senses[waiting.pop()]
            words += own
            waiting += narrower * with_narrower
        return {it.replace("_", " ").lower() for it in words}
