"""The reports, as self-contained HTML: no script, no request, and users' text always escaped."""

import base64
import io
import os
import random
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image

from cutline.corpus.examples import Corpus, Example
from cutline.corpus.pictures import content_of
from cutline.errors import CutlineError, ImageError, missing_extra
from cutline.images import load_preview
from cutline.metrics import LABELS
from cutline.metrics.scorer import Scores
from cutline.model.folder import ModelFolder
from cutline.report.plots import curves
from cutline.text.words import split_words
from cutline.writers.output import check_output, write_output

_THUMBNAIL_SIDE = 280
# How much the corpus's report shows,
_RANKED_WORDS, _SAMPLES, _LONGEST, _PROBLEMS = 50, 12, 40, 500
_MINIMUM_COUNTS = (1, 2, 3, 4, 5, 10, 20, 50)
# and the evaluation's.
_PICTURES, _WORDS = 8, 40


def checked_page(
    path: str | os.PathLike[str] | None, needs_plots: bool = False, inputs: Iterable[object] = ()
) -> Path | None:
    """Call it before the work whose report this is."""
    if path is None:
        return None
    if (page := Path(path)).suffix.lower() not in (".html", ".htm"):
        raise CutlineError(f"{page}: a report's name ends in .html")
    if needs_plots and not find_spec("matplotlib"):
        raise missing_extra("train", "a report's plots")
    check_output(page, inputs)
    return page


def rendered(template: str, **facts: object) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("cutline.report"), autoescape=True, undefined=StrictUndefined,
        trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    templates.filters |= {"thumbnail": _thumbnail, "address": address_of, "count": "{:,}".format}
    templates.filters["anchor"] = lambda name: re.sub(r"\W+", "-", name.lower())
    look = files("cutline.web").joinpath("page", "look.css").read_text(encoding="utf-8")
    page = templates.get_template(f"{template}.html").render(labels=LABELS, look=look, **facts)
    return page.encode("utf-8", "replace").decode()  # A file's name may be no text.


def write_page(path: Path, template: str, **facts: object) -> None:
    write_output(path, [rendered(template, **facts)])


def address_of(image: Image.Image) -> str:
    kind, file = "jpeg" if image.mode == "RGB" else "png", io.BytesIO()
    image.save(file, kind, quality=85, exif=b"", icc_profile=None, comment=b"", xmp=b"")
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _thumbnail(example: Example) -> str:
    try:
        return address_of(load_preview(content_of(example), _THUMBNAIL_SIDE))
    except ImageError:  # It has gone since it was used, which is no reason to lose the report.
        return address_of(Image.new("RGB", (_THUMBNAIL_SIDE,) * 2, "grey"))


def write_corpus_report(
    path: Path,
    corpus: Corpus,
    facts: Mapping[str, Any],
    words: Counter[str],
    lengths: Sequence[int],
) -> None:
    ranked = [(word, count) for word, count in words.most_common() if word.strip()]
    of_length = Counter(min(length, _LONGEST) for length in lengths)
    coverage = []
    for least in _MINIMUM_COUNTS:
        kept = [count for count in words.values() if count >= least]
        coverage.append((least, len(kept), 100 * sum(kept) / words.total()))
    write_page(
        path, "corpus", title=f"The corpus {corpus.name}", facts=facts, coverage=coverage,
        commonest=ranked[:_RANKED_WORDS], rarest=ranked[::-1][:_RANKED_WORDS],
        lengths=[
            (f"{length} or more" if length == _LONGEST else str(length), of_length[length])
            for length in range(min(of_length), max(of_length) + 1)
        ],
        samples=random.Random(0).sample(corpus.examples, min(_SAMPLES, len(corpus.examples))),
        problems=corpus.problems[:_PROBLEMS], credit=corpus.credit,
    )  # fmt: skip


def write_evaluation_report(
    path: Path,
    data: str,
    examples: Sequence[Example],
    names: Sequence[str],
    scored: Sequence[Scores],
    notes: Sequence[str],
    failures: Sequence[str],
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
        widest = sorted(ranked, key=lambda at: -gaps[at])
        sections["Where the models differ most"] = widest[:_PICTURES]
    shares = [_shares(text for example in examples for text in example.captions)]
    shares += [_shares(image.text for image in it.per_image) for it in scored]
    words = sorted(
        set().union(*shares), key=lambda it: (-max(own.get(it, 0) for own in shares), it)
    )
    write_page(
        path, "evaluation", title=f"{names[0]} on {data}", examples=examples, sections=sections,
        models=list(zip(names, scored, strict=True)),
        warnings=[*notes, *scored[0].warnings], failures=failures,
        frequencies=[(word, *(own.get(word, 0) for own in shares)) for word in words[:_WORDS]],
        unsaid=[word for word in shares[0] if word not in shares[1]][:_WORDS],
    )  # fmt: skip


def _shares(captions: Iterable[str]) -> dict[str, float]:
    """Each word's percentage, the commonest first."""
    counts = Counter(word for caption in captions for word in split_words(caption) if word.strip())
    total = counts.total()
    return {word: 100 * count / total for word, count in counts.most_common()}


def write_run_report(
    path: Path,
    folder: Path,
    log: Sequence[Mapping[str, Any]],
    followed: Sequence[Example],
    warnings: Sequence[str],
    left_out: int,
) -> None:
    model = ModelFolder.open(folder)
    losses: dict[str, list[tuple[float, float]]] = {}
    # An epoch's mean lags its updates, and would be a spike among them. A short stage has no other.
    logged = Counter(it["stage"] for it in log if it["event"] == "update")
    for event in log:
        if event["event"] == ("update" if logged[event["stage"]] > 1 else "epoch"):
            losses.setdefault(event["stage"], []).append((event["updates"], event["loss"]))
    plots = {}  # One point makes no curve, and the table of epochs has it.
    if len(rewarded := losses.pop("self_critical", [])) > 1:
        plots["Reward"] = curves({"": [(at, -loss) for at, loss in rewarded]}, "updates", "reward")
    if sum(map(len, losses.values())) > 1:
        plots = {"Loss": curves(losses, "updates", "training loss")} | plots
    if len(scored := [event for event in log if "cider" in event]) > 1:
        lines = {
            LABELS[it]: [(own["epoch"], own[it]) for own in scored] for it in ("cider", "bleu4")
        }
        plots["Validation"] = curves(lines, "epoch", "score")
    if left_out:
        warnings = [*warnings, f"missing or broken pictures left out of training: {left_out:,}"]
    said = [event for event in log if len(event.get("captions", ())) == len(followed) > 0]
    write_page(
        path, "run", title=f"The run {model.name}", manifest=model.manifest, plots=plots,
        followed=followed if said else (), said=said,
        warnings=warnings,
    )  # fmt: skip
