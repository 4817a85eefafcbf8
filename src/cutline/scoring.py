"""`score`: any model's captions, paired with their references and scored."""

from collections import Counter
from collections.abc import Callable, Sequence

from cutline.corpus.examples import Corpus, Example
from cutline.corpus.names import Matcher
from cutline.corpus.predictions import Prediction, PredictionSource, origin_of, read_predictions
from cutline.documents import Decoding
from cutline.errors import DataError, some_of
from cutline.metrics.scorer import Scorer, Scores, read_captions
from cutline.options import CaptionSource, ReadOptions, ScoreOptions

_FEWEST_HELD_OUT = 3


def score(
    predictions: PredictionSource,
    references: CaptionSource,
    *,
    baseline: PredictionSource | None = None,
    split: str | None = None,
    overlap: bool = False,
    scoring: ScoreOptions | None = None,
    reading: ReadOptions | None = None,
) -> Scores:
    """Score predictions as the COCO toolkit does.

    Both may be paths or dictionaries: `{image: caption}` and `{image: [caption, ...]}`. With a
    `baseline`, the result holds a paired test against it. The images must be the same on both
    sides, unless `overlap` is set.
    """
    decoding = Decoding(reading.encoding if reading else None, spares_unicode=True)
    predicted = read_predictions(predictions, decoding)
    corpus = read_captions(references, reading)
    scorer = Scorer(corpus, scoring or ScoreOptions(), reading)
    if not overlap:
        check_captioned(corpus, predicted)
    examples = images_to_score(corpus, split, predicted)

    warnings = [str(it) for it in corpus.problems if it.kind == "malformed row"]
    if len(warnings) > 1:
        warnings = [f"{warnings[0]}; {len(warnings) - 1:,} more rows were left out"]
    ours = align(predicted, examples, origin_of(predictions), overlap, warnings.append)
    theirs = ours
    if baseline is not None:
        others = read_predictions(baseline, decoding)
        theirs = align(others, examples, origin_of(baseline), overlap, warnings.append)
    if not (shared := sorted(ours.keys() & theirs.keys())):
        raise DataError(f"{origin_of(predictions)}: shares no image with the baseline")
    return scorer.score(
        [examples[at] for at in shared],
        [ours[at] for at in shared],
        None if baseline is None else [theirs[at] for at in shared],
        [*decoding.warnings(), *warnings],
    )


def images_to_score(
    corpus: Corpus, split: str | None, predictions: Sequence[Prediction]
) -> list[Example]:
    """The named split; or else the corpus's own split that holds all the predictions, or all."""
    if split is not None:
        return corpus.split(split)
    matcher = Matcher(corpus.examples)
    found = {fits for image, _ in predictions if (fits := tuple(matcher.positions(image)))}
    splits = set(corpus.split_sizes()).intersection(
        *({corpus.examples[at].split for at in fits} for fits in found)
    )
    if len(splits) == 1:
        within = corpus.split(only := splits.pop())
        # A split made by hashing counts only when it can't be chance, as after `evaluate`.
        held_out = only != "train" and len(within) == len(found) >= _FEWEST_HELD_OUT
        if corpus.own_split or held_out:
            return within
    return list(corpus.examples)


def check_captioned(corpus: Corpus, predictions: Sequence[Prediction]) -> None:
    """Such images would otherwise be called unknown, which hides the cause."""
    if not corpus.uncaptioned:
        return
    empty, usable = Matcher(corpus.uncaptioned), Matcher(corpus.examples)
    if named := [it for it, _ in predictions if empty.positions(it) and not usable.positions(it)]:
        raise DataError(
            f"{corpus.source}: {len(named):,} predicted images have no reference, or only empty "
            f"ones ({some_of(named)}). --overlap scores the others"
        )


def align(
    predictions: Sequence[Prediction],
    examples: Sequence[Example],
    origin: str,
    overlap: bool,
    warn: Callable[[str], None],
) -> dict[int, str]:
    """Each example's predicted caption, by the example's position."""
    matcher = Matcher(examples)
    captions: dict[int, str] = {}
    times: Counter[int] = Counter()
    unknown = []
    for image, text in predictions:
        match matcher.positions(image):
            case []:
                unknown.append(image)
            case [position]:
                captions.setdefault(position, text)
                times[position] += 1
            case several:
                names = some_of([examples[at].where for at in several], 3)
                raise DataError(f"{origin}: {image} fits several references ({names}); try --split")
    if not captions:
        raise DataError(
            f"{origin}: none of its images ({some_of(unknown, 2)}) is among the references "
            f"({some_of([example.id for example in examples], 2)})"
        )
    faults = {
        "missing": [it.id for at, it in enumerate(examples) if at not in captions],
        "unknown": unknown,
        "repeated": [examples[at].id for at, count in times.items() if count > 1],
    }
    said = "; ".join(f"{len(ids):,} {kind} ({some_of(ids)})" for kind, ids in faults.items() if ids)
    if said and not overlap:
        raise DataError(
            f"{origin}: its images are not the references': {said}. "
            f"--overlap scores the {len(captions):,} that they share"
        )
    if said:
        first = ", each by its first caption" if faults["repeated"] else ""
        warn(f"{origin}: scoring {len(captions):,} images{first}: {said}")
    return captions
