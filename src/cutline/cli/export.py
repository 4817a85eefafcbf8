"""`cutline export`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cutline.cli import options
from cutline.cli.scores_output import show_scores
from cutline.cli.status import exit_if_any, showing_progress, warn
from cutline.corpus.layout import ReadOptions
from cutline.terminal import printable


@options.with_option_groups
def export(
    model: Annotated[str, Argument(help="A model folder, a hub name, or `default`.")],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    int8: Annotated[bool, Option("--int8", help="Round the weights to 8 bits.")] = False,
    fast: options.Fast = False,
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
    from cutline.shipping import export_model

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
