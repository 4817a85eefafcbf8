"""`cutline serve`"""

import logging
import os
from typing import Annotated

from typer import Option

from cutline.cli import options
from cutline.cli.status import showing_progress
from cutline.runtime.speed import Speed
from cutline.search.options import SearchOptions


@options.with_option_groups
def serve(
    *,
    model: options.Models = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Beyond loopback, CUTLINE_TOKEN must be set.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    queue: Annotated[
        int, Option(min=1, metavar="N", help="The most pictures to hold; more get a 503.")
    ] = 64,
    max_megabytes: Annotated[float, Option(metavar="X", help="Of a request's body.")] = 32,
    max_megapixels: Annotated[float, Option(metavar="X", help="Of a picture.")] = 64,
    beam: options.Beam = None,
    precision: options.PrecisionFlag = "auto",
    fast: options.Fast = False,
    device: options.DeviceFlag = "auto",
    search: SearchOptions,
) -> None:
    """Caption over HTTP, with a page to try it on."""
    from cutline.server import serve
    from cutline.server.settings import TOKEN_VARIABLE, ServerSettings

    settings = ServerSettings(
        host=host, port=port, token=os.environ.get(TOKEN_VARIABLE, "").strip(), queue=queue,
        max_megabytes=max_megabytes, max_megapixels=max_megapixels,
    )  # fmt: skip
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # Clients get these.
    with showing_progress() as listener:
        serve(model or "default", settings, Speed(precision, fast, device), beam, search, listener)
