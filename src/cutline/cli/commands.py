"""The commands but `caption`: each takes its flags, makes one call of the library, and prints."""

import logging
import os
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from cutline.cli import flags
from cutline.cli.console import (
    NOTHING_DONE,
    SOME_FAILED,
    complain,
    exit_if_any,
    say,
    showing_progress,
    warn,
)
from cutline.cli.printing import print_json, show_corpus, show_model, show_scores
from cutline.errors import CutlineError, printable
from cutline.metrics import LABELS
from cutline.options import Asking, Precision, ReadOptions, ScoreOptions, SearchOptions, Speed


@flags.with_option_groups
def train(
    data: Annotated[list[Path], Argument(help="Folders or caption files, to train on together.")],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the model.")],
    recipe: flags.RecipeName = None,
    settings: flags.Settings = None,
    from_model: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Start from a trained model, and add new words."),
    ] = None,
    teacher: Annotated[
        str | None,
        Option(metavar="MODEL", help="A model to caption the pictures that have no caption."),
    ] = None,
    asking: Asking,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    device: flags.TrainingDevice = "auto",
    report: flags.Report = None,
    reading: ReadOptions,
) -> None:
    """Train a model on your pictures and captions."""
    from cutline.machine import is_leader
    from cutline.training import train

    try:
        with showing_progress() as listener:
            result = train(
                data, out, recipe=recipe, settings=flags.parse_settings(settings),
                from_model=from_model, resume=resume, device=device, reading=reading,
                teacher=teacher, endpoint=asking.endpoint, prompt=asking.prompt,
                report=report, on_event=listener,
            )  # fmt: skip
    except KeyboardInterrupt:
        if is_leader():
            say("Stopped. The same command with --resume continues.")
        raise
    if not is_leader():
        return
    shown = [name for name in ("bleu4", "cider") if name in result.scores]
    scores = "".join(f", validation {LABELS[name]} {result.scores[name]:.1f}" for name in shown)
    print(printable(f"The model is in {result.model}: epoch {result.best_epoch}{scores}"))
    exit_if_any(result.failures, "training")


@flags.with_option_groups
def evaluate(
    data: Annotated[Path, Argument(help="A folder or a caption file.")],
    *,
    model: flags.Models = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="train, val, test or all. Default: test, or the only one."),
    ] = None,
    beam: flags.Beam = None,
    precision: Annotated[
        Precision | None, Option(help="The encoder's. Default: fp32, or an export's own.")
    ] = None,
    fast: flags.Fast = False,
    device: flags.DeviceFlag = "auto",
    search: SearchOptions,
    asking: Asking,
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
    report: flags.Report = None,
    compare: Annotated[
        list[str] | None, Option(metavar="MODEL", help="With --report: show this model beside it.")
    ] = None,
    best: flags.Best = 0,
    worst: flags.Worst = 0,
    per_image: flags.PerImage = None,
    as_json: flags.Json = False,
    scoring: ScoreOptions,
    reading: ReadOptions,
) -> None:
    """Caption one split of a corpus, and score the captions."""
    from cutline.corpus.detection import files_read
    from cutline.evaluation import evaluate
    from cutline.metrics.scorer import scoring_inputs
    from cutline.writers.output import check_output, write_output
    from cutline.writers.rows import ROW_FORMATS, Row, format_named_by

    if search.n_best > 1:
        raise CutlineError("--n-best goes with `caption`; a score takes one caption a picture")
    outputs = [it for it in (predictions, per_image, report) if it is not None]
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise CutlineError("--predictions, --per-image and --report need a file each")
    saved_as = format_named_by(predictions, "coco") if predictions else "coco"
    for output in filter(None, (predictions, per_image)):
        check_output(output, inputs=chain(files_read([data], reading), scoring_inputs(scoring)))
    with showing_progress() as listener:
        result = evaluate(
            data, model or "default", split=split, beam=beam, search=search, backend=backend,
            decoder=decoder, precision=precision, fast=fast, device=device,
            report=report, compare=compare or (), endpoint=asking.endpoint, prompt=asking.prompt,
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
        write_output(predictions, ROW_FORMATS[saved_as].render(rows))
    exit_if_any(result.failures, "the scores")


@flags.with_option_groups
def score(
    predictions: Annotated[
        Path, Argument(help="COCO results, JSON lines, a table, or a folder of sidecars.")
    ],
    references: Annotated[
        Path | None, Argument(help="Captions in any layout. --grounding can do without.")
    ] = None,
    *,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="Other predictions, for a paired test.")
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="train, val, test or all. Default: the predictions' own."),
    ] = None,
    overlap: Annotated[
        bool, Option("--overlap", help="Score the shared images when the two sides differ.")
    ] = False,
    prediction_column: Annotated[
        str | None, Option(metavar="NAME", help="The column that holds the prediction.")
    ] = None,
    best: flags.Best = 0,
    worst: flags.Worst = 0,
    per_image: flags.PerImage = None,
    as_json: flags.Json = False,
    scoring: ScoreOptions,
    reading: ReadOptions,
) -> None:
    """Score any model's captions as the COCO toolkit does."""
    from cutline.scoring import prediction_inputs, score

    if per_image is not None:
        from cutline.corpus.detection import files_read
        from cutline.metrics.scorer import scoring_inputs
        from cutline.writers.output import check_output

        said, truth = prediction_inputs(predictions, baseline), files_read([references], reading)
        check_output(per_image, inputs=chain(said, truth, scoring_inputs(scoring)))
    with showing_progress() as listener:
        result = score(
            predictions, references, baseline=baseline, split=split, overlap=overlap,
            prediction_column=prediction_column, scoring=scoring, reading=reading,
            on_event=listener,
        )  # fmt: skip
    show_scores(result, as_json, best, worst, per_image)


@flags.with_option_groups
def inspect(
    data: Annotated[Path, Argument(help="A folder or a caption file.")],
    *,
    recipe: flags.RecipeName = None,
    settings: flags.Settings = None,
    as_json: flags.Json = False,
    report: flags.Report = None,
    reading: ReadOptions,
) -> None:
    """Describe a corpus, and list everything that is wrong with it."""
    from cutline.inspection import inspect

    with showing_progress() as listener:
        facts = inspect(
            data, recipe=recipe or "default", settings=flags.parse_settings(settings),
            reading=reading, report=report, on_event=listener,
        )  # fmt: skip
    if as_json:
        print_json(facts)
    else:
        show_corpus(facts)


def info(
    model: Annotated[
        str | None, Argument(help="A model folder, a hub name, `default` or `small`.")
    ] = None,
    recipe: flags.RecipeName = None,
    words: Annotated[
        int | None, Option(metavar="N", help="With --recipe: the vocabulary's size.")
    ] = None,
    settings: flags.Settings = None,
    as_json: flags.Json = False,
) -> None:
    """Describe a model, or what a recipe would make."""
    from cutline.model.info import info

    facts = info(model, recipe=recipe, words=words, settings=flags.parse_settings(settings))
    if as_json:
        print_json(facts)
    else:
        show_model(facts)


@flags.with_option_groups
def explain(
    image: Annotated[Path, Argument(help="A picture.")],
    *,
    output: Annotated[Path, Option(metavar="FILE.png|FILE.html", help="What to draw.")],
    model: Annotated[str, Option(metavar="DIR", help="A folder or a hub name.")] = "default",
    heads: Annotated[bool, Option("--heads", help="Show each attention head apart.")] = False,
    font: Annotated[
        Path | None, Option(metavar="FILE", help="For a PNG. Default: one that has the letters.")
    ] = None,
    beam: flags.Beam = None,
    search: SearchOptions,
) -> None:
    """Show where a model looks for each word, how sure it is, and its runners-up."""
    from cutline.explanation import explain

    result = explain(image, model, output=output, heads=heads, font=font, beam=beam, search=search)
    if all(word.attention is None for word in result.words):
        warn("this decoder doesn't attend, so only the words' probabilities are shown")
    print(printable(result.caption.text))


def names(
    model: Annotated[str, Argument(help="A model folder, a hub name, or `default`.")],
    name_list: Annotated[Path, Argument(metavar="LIST", help="A text file with one name a line.")],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The list's encoding. Default: detected.")
    ] = None,
) -> None:
    """Copy a model, and add your own names to those that it knows, with no training."""
    from cutline.naming import add_names

    with showing_progress() as listener:
        folder = add_names(model, name_list, out, encoding=encoding, on_event=listener)
    print(printable(f"The model is in {folder}"))


@flags.with_option_groups
def export(
    model: Annotated[str, Argument(help="A model folder, a hub name, `default` or `small`.")],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    int8: Annotated[bool, Option("--int8", help="Round the weights to 8 bits.")] = False,
    fast: flags.Fast = False,
    web: Annotated[bool, Option("--web", help="Make a site that captions in the browser.")] = False,
    data: Annotated[
        Path | None, Option("--data", metavar="DATA", help="Compare speed and scores on this.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="With --data. Default: val if it has one, or all.")
    ] = None,
    reading: ReadOptions,
) -> None:
    """Write a model with its encoder, to run with no network: on a device or in a browser."""
    from cutline.export import export_model

    with showing_progress() as listener:
        result = export_model(
            model, out, int8=int8, fast=fast, web=web, data=data, split=split, reading=reading,
            on_event=listener,
        )  # fmt: skip
    sizes = f"{result.bytes / 1e6:.1f} MB, from {result.original_bytes / 1e6:.1f} MB"
    print(printable(f"The {'site' if web else 'model'} is in {out}: {sizes} with its encoder"))
    if (comparison := result.comparison) is None:
        return
    now, before = comparison.pictures_a_second, comparison.original_pictures_a_second
    print(f"{now:.1f} pictures a second here, from {before:.1f} in fp32: {now / before:.2f} times")
    print(f"{comparison.same_captions:,} of {comparison.scores.images:,} captions are the same\n")
    for failure in comparison.failures:
        warn(failure)
    show_scores(comparison.scores, as_json=False, best=0, worst=0, per_image=None)
    exit_if_any(comparison.failures, "the comparison")


def study(
    file: Annotated[Path, Argument(help="A TOML file of variants to compare.")],
    out: Annotated[Path, Option(metavar="DIR", help="For runs, results and reports. It resumes.")],
    data: Annotated[
        list[str] | None,
        Option("--data", metavar="NAME=PATH", help="Where a corpus that the file names is."),
    ] = None,
    settings: flags.Settings = None,
    max_epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="Cut every stage short, to try a study out.")
    ] = None,
    shard: Annotated[str, Option(metavar="K/N", help="Do only part K of N, from 1.")] = "1/1",
    device: flags.TrainingDevice = "auto",
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and stop.")] = False,
    report_only: Annotated[
        bool, Option("--report-only", help="Write the reports from the results that are there.")
    ] = False,
) -> None:
    """Train and compare several designs, with intervals and paired tests."""
    from cutline.study import run_study

    with showing_progress() as listener:
        result = run_study(
            file, out, data=flags.parse_pairs("--data", data, "NAME=PATH"),
            settings=flags.parse_settings(settings), max_epochs=max_epochs,
            shard=shard, device=device, dry_run=dry_run,
            report_only=report_only, on_event=listener,
        )  # fmt: skip
    print(result.markdown, end="")
    for failure in result.failures:
        complain(failure)
    if result.failures:
        raise typer.Exit(SOME_FAILED if result.rows else NOTHING_DONE)


@flags.with_option_groups
def serve(
    *,
    model: flags.Models = None,
    keywords: flags.Keywords = 0,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Beyond loopback, CUTLINE_TOKEN must be set.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    queue: Annotated[
        int, Option(min=1, metavar="N", help="The most pictures to hold; more get a 503.")
    ] = 64,
    max_megabytes: Annotated[float, Option(metavar="X", help="Of a request's body.")] = 32,
    max_megapixels: Annotated[float, Option(metavar="X", help="Of a picture.")] = 64,
    beam: flags.Beam = None,
    precision: flags.PrecisionFlag = "auto",
    fast: flags.Fast = False,
    device: flags.DeviceFlag = "auto",
    search: SearchOptions,
    asking: Asking,
) -> None:
    """Caption over HTTP, with a page to try it on."""
    from cutline.options import TOKEN_VARIABLE, ServerSettings
    from cutline.server import serve

    settings = ServerSettings(
        host=host, port=port, token=os.environ.get(TOKEN_VARIABLE, "").strip(), queue=queue,
        max_megabytes=max_megabytes, max_megapixels=max_megapixels, keywords=keywords,
    )  # fmt: skip
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # Clients get these.
    speed = Speed(precision, fast, device)
    with showing_progress() as listener:
        serve(model or "default", settings, speed, beam, search, asking, listener)
