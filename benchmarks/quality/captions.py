"""A model's scores, the faults of its captions, and what its confidence is worth."""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence

import numpy as np
from showing import show_mean, show_scores
from strangers import strangers

import cutline
from cutline.limits import LOW_CONFIDENCE
from cutline.text.words import split_words
from cutline.training.validation import confirmed_shares

_DANGLING = set(
    "a an the and or of with in on at to for from by near next into onto while as is are has have "
    "its his her their some two that 's very each".split()
)
_GLUE = _DANGLING | {"front", "top"}
_FEMALE = set("woman women girl girls lady ladies female she her mother bride".split())
_MALE = set("man men boy boys guy guys gentleman male he his him father groom".split())


def run(asked: Namespace) -> None:
    results = [
        cutline.evaluate(asked.data / name, asked.model, split=asked.split, precision="auto")
        for name in ("flickr8k", "coco-6k")
    ]
    for name, result in zip(("flickr8k", "coco-6k"), results, strict=True):
        show_scores(name, result)
        print(f"  {result.captions}")
        _show_quarters(result)
    if asked.split == "test":
        show_scores("coco-sample", cutline.evaluate(asked.data / "coco-sample", asked.model))
        _show_beside_published(results[1], asked)
    images = [image for result in results for image in result.per_image]
    said = [split_words(it.text) for it in images]
    show_mean("% that dangle", [it[-1] in _DANGLING for it in said], 100)
    show_mean("% that repeat a phrase", list(map(_repeats, said)), 100)
    show_mean("% that do either", [it[-1] in _DANGLING or _repeats(it) for it in said], 100)
    print(
        "  " + "; ".join([" ".join(it) for it in said if it[-1] in _DANGLING or _repeats(it)][:9])
    )
    references = [[" ".join(split_words(text)) for text in it.references] for it in images]
    _show_gender(said, references)

    _show_thresholds(results[1])
    photos = np.array([it.confidence for result in results for it in result.predictions])
    shares = np.array(confirmed_shares([" ".join(it) for it in said], references))
    tenths = np.array_split(photos.argsort(), 10)
    gaps = [abs(photos[it].mean() - shares[it].mean()) for it in tenths]
    print(f"confidence against the confirmed share, by tenths: {np.mean(gaps):.3f} apart")
    show_mean(f"% of photos under {LOW_CONFIDENCE}", photos < LOW_CONFIDENCE, 100)
    captioner, words = cutline.Captioner.load(asked.model), [word for it in said for word in it]
    for kind, files in strangers(asked.share, words, int(asked.split == "test")).items():
        own = np.array([it.confidence for it in captioner.caption_many(files, on_error=print)])
        show_mean(f"AUC against {kind}", (photos > own[:, None]).mean(axis=1))
        print(f"  {(own < LOW_CONFIDENCE).mean():.0%} are under {LOW_CONFIDENCE}")


def _repeats(words: Sequence[str]) -> bool:
    """Any three words twice, any two that aren't both glue ("in a"), or "dog (and) dog"."""
    pairs, triples = (Counter(zip(*(words[at:] for at in range(n)), strict=False)) for n in (2, 3))
    return (
        any(count > 1 for count in triples.values())
        or any(a == b or (count > 1 and not {a, b} <= _GLUE) for (a, b), count in pairs.items())
        or any(a == c and b == "and" for a, b, c in triples)
    )


def _show_quarters(result: cutline.Evaluation) -> None:
    order = np.argsort([it.confidence for it in result.predictions])
    quarters = np.array_split(np.array([it.scores["cider"] for it in result.per_image])[order], 4)
    show_mean("  CIDEr-D of the most confident quarter", quarters[-1])
    show_mean("  CIDEr-D of the least", quarters[0])


def _show_thresholds(result: cutline.Evaluation) -> None:
    confidences = np.array([it.confidence for it in result.predictions])
    ciders = np.array([it.scores["cider"] for it in result.per_image])
    for least in (LOW_CONFIDENCE, 0.3, 0.5, 0.7):
        kept = confidences >= least
        print(f"from {least}: {kept.mean():.0%} of COCO's, with CIDEr-D {ciders[kept].mean():.0f}")


def _show_beside_published(result: cutline.Evaluation, asked: Namespace) -> None:
    rows = json.loads((asked.data / "coco-scores" / "predictions.json").read_bytes())
    published = {it["image_id"]: it["caption"] for it in rows}
    shared = [it for it in result.per_image if it.image_id in published]
    references = {it.image_id: list(it.references) for it in shared}
    theirs = {it.image_id: published[it.image_id] for it in shared}
    show_scores("the published COMIC-256 v2", cutline.score(theirs, references))
    ours = {it.image_id: it.text for it in shared}
    show_scores("ours on the same", cutline.score(ours, references, baseline=theirs))


def _show_gender(said: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> None:
    """Where the references name one gender and the caption names any, whether it has the other."""
    wrong: dict[str, list[bool]] = {"female": [], "male": []}
    for words, own in zip(map(set, said), references, strict=True):
        theirs = set(" ".join(own).split())
        for name, same, other in (("female", _FEMALE, _MALE), ("male", _MALE, _FEMALE)):
            if theirs & same and not theirs & other and words & (same | other):
                wrong[name].append(bool(words & other))
    for name, own in (wrong | {"either": wrong["female"] + wrong["male"]}).items():
        show_mean(f"% with the other gender, where the references say {name}", own, 100)
