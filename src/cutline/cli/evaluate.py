"""`cutline evaluate`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from cutline.cli import options
from cutline.cli.scores_output import show_scores
from cutline.cli.status import exit_if_any, showing_progress, warn
from cutline.corpus.layout import ReadOptions
from cutline.errors import CutlineError
from cutline.metrics.options import ScoreOptions
from cutline.runtime.speed import Precision
from cutline.search.options import SearchOptions


@options.with_option_groups
def evaluate(
    data: Annotated[Path, Argument(help="A folder or a caption file.")],
    *,
    model: options.Models = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="train, val, test or all. Default: test, or the only one."),
    ] = None,
    beam: options.Beam = None,
    precision: Annotated[
        Precision | None, Option(help="The encoder's. Default: fp32, or an export's own.")
    ] = None,
    fast: options.Fast = False,
    device: options.DeviceFlag = "auto",
    search: SearchOptions,
    backend: Annotated[
        Literal["onnx", "torch"], Option(help="torch needs the train extra, and no ONNX graphs.")
    ] = "onnx",
    decoder: Annotated[
        str | None,
        Option(
            metavar="MODULE:CLASS", help="On torch: allow the model's own class to be imported."
        ),
    ] = None,
    predictions: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the captions: .json for COCO results, .jsonl or .csv."),
    ] = None,
    report: options.Report = None,
    compare: Annotated[
        list[str] | None, Option(metavar="MODEL", help="With --report: show this model beside it.")
    ] = None,
    best: options.Best = 0,
    worst: options.Worst = 0,
    per_image: options.PerImage = None,
    as_json: options.Json = False,
    scoring: ScoreOptions,
    reading: ReadOptions,
) -> None:
    """Caption one split of a corpus, and score the captions."""
    from cutline.evaluation import evaluate
    from cutline.writers.output import check_output, write_output
    from cutline.writers.rows import ROW_FORMATS, Row, format_named_by

    if search.n_best > 1:
        raise CutlineError("--n-best goes with `caption`; a score takes one caption a picture")
    if predictions is not None and predictions == per_image:
        raise CutlineError(f"{predictions}: --predictions and --per-image need a file each")
    for output in filter(None, (predictions, per_image)):
        check_output(output, inputs=[data])
    with showing_progress() as listener:
        result = evaluate(
            data, model or "default", split=split, beam=beam, search=search, backend=backend,
            decoder=decoder, precision=precision, fast=fast, device=device,
            report=report, compare=compare or (),
            scoring=scoring, reading=reading, on_event=listener,
        )  # fmt: skip
    for failure in result.failures:
        warn(failure)
    show_scores(result, as_json, best, worst, per_image)
    if predictions is not None:
        rows = (
            Row(image.file_name, caption.text, caption.score, image.image_id)
            for image, caption in zip(result.per_image, result.predictions, strict=True)
        )
        write_output(predictions, ROW_FORMATS[format_named_by(predictions, "coco")].render(rows))
    exit_if_any(result.failures, "the scores")
