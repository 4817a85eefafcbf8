"""`cutline train`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cutline.cli import options
from cutline.cli.status import exit_if_any, say, showing_progress
from cutline.corpus.layout import ReadOptions
from cutline.metrics.names import LABELS
from cutline.terminal import printable


@options.with_option_groups
def train(
    data: Annotated[list[Path], Argument(help="Folders or caption files, to train on together.")],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the model.")],
    recipe: options.RecipeName = None,
    settings: options.Settings = None,
    from_model: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Start from a trained model, and add new words."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    device: options.TrainingDevice = "auto",
    report: options.Report = None,
    reading: ReadOptions,
) -> None:
    """Train a model on your pictures and captions."""
    from cutline.training import train
    from cutline.training.launch import is_leader

    try:
        with showing_progress() as listener:
            result = train(
                data, out, recipe=recipe, settings=options.parse_settings(settings),
                from_model=from_model, resume=resume, device=device, reading=reading,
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
