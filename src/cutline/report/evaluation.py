"""`evaluate --report`"""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from cutline.corpus.model import Example
from cutline.metrics.results import Scores
from cutline.report.pages import write_page
from cutline.text.words import split_words

_PICTURES, _WORDS = 8, 40


def write_evaluation_report(
    path: Path,
    data: str,
    examples: Sequence[Example],
    names: Sequence[str],
    scored: Sequence[Scores],
) -> None:
    """The first model is the one evaluated, and the others' baseline."""
    ciders = [[image.scores["cider"] for image in it.per_image] for it in scored]
    ranked = sorted(range(len(examples)), key=lambda at: -ciders[0][at])
    sections = {
        "The best, by CIDEr-D": ranked[:_PICTURES],
        "The worst": ranked[::-1][:_PICTURES],
        "At random": random.Random(0).sample(ranked, min(_PICTURES, len(ranked))),
    }
    if len(scored) > 1:
        gaps = [max(own) - min(own) for own in zip(*ciders, strict=True)]
        sections["Where the models differ most"] = sorted(ranked, key=lambda at: -gaps[at])[
            :_PICTURES
        ]
    shares = [_shares(text for example in examples for text in example.captions)]
    shares += [_shares(image.text for image in it.per_image) for it in scored]
    words = sorted(
        set().union(*shares), key=lambda it: (-max(own.get(it, 0) for own in shares), it)
    )
    write_page(
        path, "evaluation", title=f"{names[0]} on {data}", examples=examples, sections=sections,
        models=list(zip(names, scored, strict=True)),
        frequencies=[(word, *(own.get(word, 0) for own in shares)) for word in words[:_WORDS]],
        unsaid=[word for word in shares[0] if word not in shares[1]][:_WORDS],
    )  # fmt: skip


def _shares(captions: Iterable[str]) -> dict[str, float]:
    """Each word's percentage, the commonest first."""
    counts = Counter(word for caption in captions for word in split_words(caption) if word.strip())
    total = counts.total()
    return {word: 100 * count / total for word, count in counts.most_common()}
