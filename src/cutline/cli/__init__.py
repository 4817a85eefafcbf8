"""The commands. They parse arguments, call the library and print.

Each imports the library only when it runs, so that `--help` is quick.
"""

import gc
import io
import os
import sys
import warnings
from typing import Annotated

import typer

from cutline._version import VERSION
from cutline.cli import alt, caption, commands, review
from cutline.cli.console import NOTHING_DONE, SOME_FAILED, complain, guard_streams, showing_warnings
from cutline.errors import CutlineError, explained

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    caption.caption,
    review.review,
    alt.alt,
    commands.train,
    commands.evaluate,
    commands.score,
    commands.inspect,
    commands.info,
    commands.explain,
    commands.names,
    commands.export,
    commands.study,
    commands.serve,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cutline {VERSION}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Compact image captioning: caption photos, train on your own, and score any model."""


def start() -> None:
    """The command as a process of its own, which may change what a library must leave alone."""
    if sys.argv[1:2] == ["caption"]:  # One picture's time is mostly imports.
        gc.set_threshold(200_000)  # They make many objects, and no garbage.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # NumPy's idle threads would spin.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    guard_streams()
    try:
        main()
    finally:
        gc.freeze()  # The interpreter needn't search them again on its way out.


def main() -> None:
    # Results are UTF-8 in any locale, and a file's name is passed on even if it is no text.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # Pillow warns of large pictures and odd metadata, without naming the file.
    warnings.filterwarnings("ignore", module="PIL")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        try:
            with showing_warnings():
                # On Windows, Typer would take the name `IMG[1].jpg` for a glob, even in quotes.
                app(prog_name="cutline", windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # As `head` leaves it, which is no news.
        sys.exit(SOME_FAILED)
    except (CutlineError, OSError, MemoryError) as error:
        complain(str(error) if isinstance(error, CutlineError) else explained(error))
        sys.exit(NOTHING_DONE)
