"""`score`: any model's captions, paired with their references and scored."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cutline.arguments import checked
from cutline.corpus.cells import marker_warning
from cutline.corpus.columns import NoSuchColumnError
from cutline.corpus.examples import Corpus, Example, Picture, Reading
from cutline.corpus.finder import PictureFinder, Wanted
from cutline.corpus.layouts.sidecar import lone_sidecars, pair_sidecars
from cutline.corpus.names import Matcher, base_name, misplaced, outclaimed
from cutline.corpus.predictions import (
    Prediction,
    PredictionSource,
    checked_prediction,
    origin_of,
    read_predictions,
)
from cutline.corpus.reader import read_corpus
from cutline.corpus.xmp_packet import XmpPacket
from cutline.documents import Decoding, numbered_lines, read_text
from cutline.errors import CutlineError, DataError, cause_of, require_vlm_extra, some_of
from cutline.events import Listener, ignore
from cutline.files import read_within
from cutline.folders import walk
from cutline.limits import MAX_NOTE_BYTES
from cutline.metrics.scorer import Grounding, Scorer, Scores, read_captions, rows_left_out
from cutline.options import CaptionSource, ReadOptions, ScoreOptions

_FEWEST_HELD_OUT = 3
_SIDECAR_KINDS = ("txt", "caption", "xmp")


@checked
def score(
    predictions: PredictionSource,
    references: CaptionSource | None = None,
    *,
    baseline: PredictionSource | None = None,
    split: str | None = None,
    overlap: bool = False,
    prediction_column: str | None = None,
    scoring: ScoreOptions | None = None,
    reading: ReadOptions | None = None,
    on_event: Listener | None = None,
) -> Scores:
    """Score predictions as the COCO toolkit does.

    Both may be paths or dictionaries: `{image: caption}` and `{image: [caption, ...]}`. With a
    `baseline`, the result holds a paired test against it. The images must be the same on both
    sides, unless `overlap` is set. `prediction_column` settles a file in which several could be it.
    With `ScoreOptions(grounding=True)`, the references may be left out.
    """
    decoding = Decoding(reading.encoding if reading else None, spares_unicode=True)
    warnings: list[str] = []
    sources = [predictions] if baseline is None else [predictions, baseline]
    predicted, *others = _read_all(sources, decoding, prediction_column, warnings)
    scoring = scoring or ScoreOptions()
    if references is None:
        _check_needs_no_references(scoring, split)
        corpus = _without_references(predicted, origin_of(predictions))
    else:
        corpus = read_captions(references, reading)
    scorer = Scorer(corpus, scoring, reading, grounding_for(scoring, on_event or ignore))
    if not overlap:
        check_captioned(corpus, predicted)
    examples = images_to_score(corpus, split, predicted)

    try:
        ours = theirs = align(predicted, examples, origin_of(predictions), overlap, warnings.append)
    except DataError as error:  # The cause may lie with the references.
        raise DataError(". Note that ".join([str(error), *rows_left_out(corpus)])) from None
    if baseline is not None:
        theirs = align(others[0], examples, origin_of(baseline), overlap, warnings.append)
    is_a_file = isinstance(predictions, str | os.PathLike)
    if is_a_file and all(text in examples[at].captions for at, text in ours.items()):
        warnings.append(
            f"{origin_of(predictions)}: every prediction is one of its references, word for word; "
            "if it holds the truth too, --prediction-column chooses"
        )
    if not (shared := sorted(ours.keys() & theirs.keys())):
        raise DataError(f"{origin_of(predictions)}: shares no image with the baseline")
    scored = [examples[at] for at in shared]
    if scoring.grounding:
        scored = _with_pictures(scored, predictions, references, reading or ReadOptions(), warnings)
    return scorer.score(
        scored,
        [ours[at] for at in shared],
        None if baseline is None else [theirs[at] for at in shared],
        [*decoding.warnings(), *warnings],
    )


def grounding_for(scoring: ScoreOptions, listener: Listener) -> Grounding | None:
    if not scoring.grounding:
        return None
    require_vlm_extra("--grounding")
    from cutline.networks.grounder import Grounder

    return Grounder(listener)


def _check_needs_no_references(scoring: ScoreOptions, split: str | None) -> None:
    if not scoring.grounding:
        raise CutlineError("give the references too; only --grounding can score without them")
    needing = {"--meteor": scoring.meteor, "--spice": scoring.spice, "--split": split}
    for flag, is_given in (needing | {"--frequencies": scoring.frequencies}).items():
        if is_given:
            raise CutlineError(f"{flag} needs references")


def _without_references(predictions: Sequence[Prediction], origin: str) -> Corpus:
    images = dict.fromkeys(it.image for it in predictions)
    examples = tuple(Example(str(it), it, (), "test", origin) for it in images)
    return Corpus(origin, "predictions", examples, (), own_split=False)


def _with_pictures(
    examples: Sequence[Example],
    predictions: PredictionSource,
    references: CaptionSource | None,
    reading: ReadOptions,
    warnings: list[str],
) -> list[Example]:
    found: Sequence[Picture | str | None]
    if isinstance(references, str | os.PathLike):
        pictures = {
            (it.where, it.name): it.picture for it in read_corpus(references, reading).examples
        }
        found = [pictures.get((it.where, it.name)) for it in examples]
    elif not reading.images and all(os.path.isfile(it.name) for it in examples):
        found = [Path(it.name) for it in examples]  # As `caption` names them.
    else:
        source = Path(predictions if isinstance(predictions, str | os.PathLike) else ".")
        wanted = [Wanted(it.name, "", source, None) for it in examples]
        options = Reading(**vars(reading), decoding=Decoding(), warnings=warnings)
        found = PictureFinder(source, wanted, options).find_all()
    pairs = list(zip(examples, found, strict=True))
    if lost := [it.name for it, picture in pairs if isinstance(picture, str | None)]:
        raise DataError(
            f"--grounding: found no one picture for {some_of(lost, 3)}; say where with --images"
        )
    return [replace(it, picture=picture) for it, picture in pairs if not isinstance(picture, str)]


def _read_all(
    sources: list[PredictionSource], decoding: Decoding, column: str | None, warnings: list[str]
) -> list[list[Prediction]]:
    """The column may be meant for only one of them."""
    read: dict[int, list[Prediction]] = {}
    refusals = []
    for at, source in enumerate(sources):
        try:
            read[at] = _read(source, decoding, column, warnings)
        except NoSuchColumnError as error:
            refusals.append(error)
    if not read:
        raise refusals[0]
    return [read.get(at) or _read(it, decoding, None, warnings) for at, it in enumerate(sources)]


def _read(
    source: PredictionSource, decoding: Decoding, column: str | None, warnings: list[str]
) -> list[Prediction]:
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        predictions = _from_sidecars(Path(source), decoding, column, warnings)
    else:
        predictions = read_predictions(source, decoding, column)
    warnings += marker_warning(origin_of(source), [it.text for it in predictions])
    return predictions


def _from_sidecars(
    folder: Path, decoding: Decoding, column: str | None, warnings: list[str]
) -> list[Prediction]:
    """As `cutline caption` leaves them. Each kind of sidecar is as one column of a table."""
    files = list(walk(folder))
    by_kind = {}
    for kind in _SIDECAR_KINDS:
        if column is not None and column.lower().removeprefix(".") != kind:
            continue
        pairs = {it: own for it, own in pair_sidecars(files, (f".{kind}",)).items() if own}
        lone = lone_sidecars(files, (f".{kind}",))
        sidecars = pairs or {it.with_suffix(""): it for it in lone}
        said = {it: (own, _captions_in(own, decoding)) for it, own in sidecars.items()}
        if said := {it: own for it, own in said.items() if own[1]}:
            by_kind[kind] = said, lone if pairs else []
    if not by_kind and column is not None:
        raise NoSuchColumnError(f"{folder}: has no {column} sidecars, for --prediction-column")
    if not by_kind:
        raise DataError(f"{folder}: has no .txt or .xmp sidecars with predictions")
    if len(by_kind) > 1:
        raise DataError(
            f"{folder}: say which of {', '.join(by_kind)} is the prediction, with "
            "--prediction-column"
        )
    ((said, unused),) = by_kind.values()
    if unused:
        warnings.append(f"{some_of(unused, 3)}: beside no picture, so not scored")
    return [
        checked_prediction(picture.relative_to(folder).as_posix(), captions, str(sidecar))
        for picture, (sidecar, captions) in said.items()
    ]


def _captions_in(sidecar: Path, decoding: Decoding) -> list[str]:
    """Of XMP, only what cutline wrote: a person's description is no prediction."""
    if sidecar.suffix.lower() != ".xmp":
        text = read_text(sidecar, decoding, MAX_NOTE_BYTES)
        return [line for _, line in numbered_lines(text)] or [""]
    try:
        packet = XmpPacket(read_within(sidecar, MAX_NOTE_BYTES))
    except (OSError, ValueError) as error:
        raise DataError(f"{sidecar}: can't be read as XMP: {cause_of(error)}") from error
    # The alt text may be the description cut short.
    return sorted(packet.descriptions() - packet.others_descriptions(), key=len)[-1:]


def prediction_inputs(*sources: Path | None) -> Iterator[Path]:
    for source in filter(None, sources):
        yield source
        yield from (it for it in walk(source) if it.suffix.lower()[1:] in _SIDECAR_KINDS)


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
        places = {corpus.uncaptioned[at].where for it in named for at in empty.positions(it)}
        for problem in corpus.problems:
            if problem.kind == "malformed row" and problem.where in places:
                raise DataError(f"{problem}. --overlap scores the images that have a reference")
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
    fitting = [matcher.positions(image) for image, _ in predictions]
    in_folders = {
        number: (image, examples[fits[0]].name)
        for number, ((image, _), fits) in enumerate(zip(predictions, fitting, strict=True))
        if len(fits) == 1 and isinstance(image, str) and base_name(image) != image
    }
    for number in misplaced(in_folders) | outclaimed(in_folders):
        fitting[number] = []
    for (image, text), fits in zip(predictions, fitting, strict=True):
        match fits:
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
