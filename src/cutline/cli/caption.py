"""`cutline caption`"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from cutline.cli import flags
from cutline.cli.console import NOTHING_DONE, SOME_FAILED, complain, showing_progress
from cutline.cli.printing import show_tally
from cutline.errors import CutlineError
from cutline.limits import LOW_CONFIDENCE
from cutline.options import Asking, SearchOptions, Speed

Format = Literal["text", "jsonl", "csv", "coco", "sidecar", "xmp"]


@flags.with_option_groups
def caption(
    paths: Annotated[
        list[str], Argument(help="Pictures, folders and globs; - reads a list from standard input.")
    ],
    *,
    model: flags.Models = None,
    keywords: flags.Keywords = 0,
    append_keywords: Annotated[
        bool, Option("--append-keywords", help="Also put the keywords after the caption.")
    ] = False,
    beam: flags.Beam = None,
    precision: flags.PrecisionFlag = "auto",
    fast: flags.Fast = False,
    device: flags.DeviceFlag = "auto",
    result_format: Annotated[
        Format | None, Option("--format", help="Default: by the suffix of --output, or text.")
    ] = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write here. A stopped job continues when run again."),
    ] = None,
    prefix: Annotated[str, Option(metavar="TEXT", help="Put before every caption.")] = "",
    suffix: Annotated[str, Option(metavar="TEXT", help="Put after every caption.")] = "",
    sentences: Annotated[
        bool | None,
        Option(
            "--sentences/--no-sentences", help="A capital and a full stop. Default: in sidecars."
        ),
    ] = None,
    min_confidence: Annotated[
        float | None,
        Option(
            metavar="X",
            help=f"Leave out pictures below this. Default: {LOW_CONFIDENCE} in sidecars, or 0.",
        ),
    ] = None,
    withheld: Annotated[
        Literal["omit", "empty"],
        Option(help="empty gives pictures under --min-confidence an empty row or text sidecar."),
    ] = "omit",
    existing: Annotated[
        Literal["skip", "overwrite", "append", "prefix"],
        Option(
            help="What to do where there is text already. For text sidecars, append adds a line, "
            "and prefix gives that text the --prefix and --suffix, once."
        ),
    ] = "skip",
    extension: Annotated[
        str | None, Option(metavar=".EXT", help="Of text sidecars. Default: .txt.")
    ] = None,
    refresh: Annotated[
        bool,
        Option(
            "--refresh", help="XMP: replace the text and keywords that cutline wrote, and no other."
        ),
    ] = False,
    embed: Annotated[
        bool, Option("--embed", help="XMP: write into the pictures themselves. Needs ExifTool.")
    ] = False,
    xmp_name: Annotated[
        Literal["auto", "a.xmp", "a.jpg.xmp"],
        Option(help="XMP: auto takes the one that exists, or else a.jpg.xmp."),
    ] = "auto",
    ids: Annotated[
        Path | None, Option(metavar="DATA", help="COCO results: take ids from these references.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The encoding of --ids. Default: detected.")
    ] = None,
    shard: Annotated[str, Option(metavar="K/N", help="Do only part K of N, from 1.")] = "1/1",
    dry_run: Annotated[
        bool, Option("--dry-run", help="List what would be captioned, and write nothing.")
    ] = False,
    search: SearchOptions,
    asking: Asking,
) -> None:
    """Caption pictures."""
    from cutline.collection import Shard
    from cutline.inference.captioner import open_captioner
    from cutline.jobs import Job, Request
    from cutline.writers.rows import format_named_by
    from cutline.writers.sidecars import KEYWORDS_EXTENSION, sidecar_extension

    chosen = result_format or (format_named_by(output, "text") if output else "text")
    for flag, given, formats in (
        ("--output", output, ("text", "jsonl", "csv", "coco")),
        (f"--existing {existing}", existing in ("append", "prefix"), ("sidecar",)),
        ("--extension", extension is not None, ("sidecar",)),
        ("--withheld empty", withheld == "empty", ("text", "jsonl", "csv", "coco", "sidecar")),
        ("--refresh", refresh, ("xmp",)),
        ("--embed", embed, ("xmp",)),
        ("--append-keywords", append_keywords, ("text", "jsonl", "csv", "sidecar")),
        ("--xmp-name", xmp_name != "auto", ("xmp",)),
        ("--n-best", search.n_best > 1, ("text", "jsonl", "csv")),
        ("--ids", ids, ("coco",)),
        ("--encoding", encoding, ("coco",)),
    ):
        if given and chosen not in formats:
            raise CutlineError(f"{flag} goes with --format {'|'.join(formats)}, not {chosen}")
    for flag, text in (("--prefix", prefix), ("--suffix", suffix)):
        if not text.isprintable():
            raise CutlineError(f"{flag} must be one line of text")
    if existing == "prefix" and not (prefix + suffix).strip():
        raise CutlineError("--existing prefix needs a --prefix or a --suffix")
    if append_keywords and not keywords:
        raise CutlineError("--append-keywords goes with --keywords N")
    extension = sidecar_extension(".txt" if extension is None else extension)
    if keywords and extension.lower() == KEYWORDS_EXTENSION:
        raise CutlineError(f"--extension {extension}: the keywords go there; choose another")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise CutlineError(f"--min-confidence must be from 0 to 1, not {min_confidence}")
    is_alt_text = chosen in ("sidecar", "xmp")
    if withheld == "empty" and min_confidence is None and not is_alt_text:
        raise CutlineError("--withheld empty goes with --min-confidence, or nothing is withheld")
    request = Request(
        sentences=is_alt_text if sentences is None else sentences,
        min_confidence=LOW_CONFIDENCE if min_confidence is None and is_alt_text else min_confidence,
        paths=paths, models=model or ["default"], beam=beam, search=search, result_format=chosen,
        output=output, prefix=prefix, existing=existing, refresh=refresh, xmp_name=xmp_name,
        ids=ids, encoding=encoding, shard=Shard.parse(shard), dry_run=dry_run, suffix=suffix,
        withheld=withheld, extension=extension, embed=embed,
        keywords=keywords, append_keywords=append_keywords,
        marks_unsure=chosen == "text" and output is None and sys.stdout.isatty(),
    )  # fmt: skip
    speed = Speed(precision, fast, device)
    with showing_progress(bar=not (request.gives_rows_back and sys.stdout.isatty())) as listener:
        captioner = open_captioner(request.models, speed, beam, search, listener, asking)
        job = Job(request, captioner, listener, lambda error: complain(str(error)))
        for text in job.run(_sources(paths)):
            print(text, end="", flush=True)
    show_tally(job.tally, request)
    if job.tally.failed:
        raise typer.Exit(SOME_FAILED if job.tally.done else NOTHING_DONE)


def _sources(paths: list[str]) -> Iterator[str]:
    for path in paths:
        if path != "-":
            yield path
            continue
        for line in sys.stdin.buffer:
            # `find -print0` ends names with zeros, and Windows may begin a list with a mark.
            names = _decoded(line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")).split("\0")
            yield from (name for name in names if name.strip())


def _decoded(line: bytes) -> str:
    try:
        return os.fsdecode(line)
    except UnicodeDecodeError:  # Only on Windows, whose `dir /b` writes in the console's code page.
        return line.decode("oem", "replace")
