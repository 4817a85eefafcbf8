"""`cutline review`"""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cutline.cli import flags
from cutline.cli.console import showing_progress
from cutline.errors import CutlineError
from cutline.options import TOKEN_VARIABLE, Asking, ReadOptions, ServerSettings


@flags.with_option_groups
def review(
    data: Annotated[Path, Argument(help="A folder of pictures, or a caption file.")],
    *,
    model: flags.Models = None,
    no_model: Annotated[
        bool, Option("--no-model", help="Show only what the files hold, and load no model.")
    ] = False,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Beyond loopback, CUTLINE_TOKEN must be set.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8100,
    asking: Asking,
    reading: ReadOptions,
) -> None:
    """Read and correct captions beside their pictures, on a local page."""
    from cutline.review import review

    if no_model and (model or asking != Asking()):
        raise CutlineError("--no-model doesn't go with --model, --endpoint or --prompt")
    if reading.splits is not None:
        raise CutlineError("--splits has no use here: every picture is reviewed")
    settings = ServerSettings(
        host=host, port=port, token=os.environ.get(TOKEN_VARIABLE, "").strip(), queue=1,
        max_megabytes=128, max_megapixels=250,
    )  # fmt: skip
    with showing_progress() as listener:
        review(data, None if no_model else model or "default", asking, reading, settings, listener)
