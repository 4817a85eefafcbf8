"""`cutline alt`"""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from cutline.cli import flags
from cutline.cli.console import NOTHING_DONE, SOME_FAILED, complain, say, showing_progress, warn
from cutline.errors import CutlineError, printable
from cutline.limits import LOW_CONFIDENCE
from cutline.options import Asking, Speed

if TYPE_CHECKING:
    from cutline.alt import Draft
    from cutline.inference.captioner import Captioner


@flags.with_option_groups
def alt(
    paths: Annotated[list[str], Argument(help="Pages of HTML or Markdown, folders and globs.")],
    *,
    check: Annotated[
        bool, Option("--check", help="List the pictures that lack it, and exit 1. Needs no model.")
    ] = False,
    write: Annotated[
        bool, Option("--write", help="Change the pages. Default: print a diff.")
    ] = False,
    root: Annotated[
        Path | None,
        Option(metavar="DIR", help="What an address that starts with / means. Default: detected."),
    ] = None,
    min_confidence: Annotated[
        float, Option(metavar="X", help="List pictures below this for a person.")
    ] = LOW_CONFIDENCE,
    model: flags.Models = None,
    beam: flags.Beam = None,
    precision: flags.PrecisionFlag = "auto",
    fast: flags.Fast = False,
    device: flags.DeviceFlag = "auto",
    asking: Asking,
) -> None:
    """Give alt text to the pictures that lack it, in HTML and Markdown."""
    from cutline.alt import Site, captioned

    if check and write:
        raise CutlineError("--check writes nothing, so it doesn't go with --write")
    if not 0 <= min_confidence <= 1:
        raise CutlineError(f"--min-confidence must be from 0 to 1, not {min_confidence}")
    speed = Speed(precision, fast, device)
    tally: Counter[str] = Counter()

    def fail(error: object) -> None:
        complain(str(error))
        tally["failed"] += 1

    def open_model() -> "Captioner":
        from cutline.inference.captioner import open_captioner

        return open_captioner(model or "default", speed, beam, asking=asking)

    site = Site(paths, root, fail)
    drafts = list(site.drafts())
    if not site.pages_read:
        if not tally["failed"]:
            complain(f"{', '.join(paths)}: found no pages of HTML or Markdown")
        raise typer.Exit(NOTHING_DONE)
    read = f"{site.pages_read:,} {'page' if site.pages_read == 1 else 'pages'} read"
    if check or not drafts:
        missing = [it for draft in drafts for it in draft.missing]
        for it in missing:
            print(printable(f"{it}: no alt text"))
        lack = "picture lacks" if len(missing) < 2 else "pictures lack"
        say(f"{read}; {len(missing) or 'no'} {lack} alt text")
        raise typer.Exit(SOME_FAILED if missing or tally["failed"] else 0)

    with showing_progress(bar=write or not sys.stdout.isatty()) as listener:
        for draft in captioned(drafts, open_model, min_confidence, listener, is_final=write):
            try:
                if write:
                    draft.write()
                else:
                    _print_diff(draft.diff())
            except CutlineError as error:
                fail(error)
            else:
                _count(draft, tally)
    given = "given" if write else "would be given"
    counts = {
        f"{given} the model's caption": tally["model"],
        f"{given} a reviewed one": tally["reviewed"],
        f"{given} an empty one, being decorative": tally["decorative"],
        "left for a person": tally["left"],
        "failed": tally["failed"],
    }
    say("; ".join([read, *(f"{count:,} {what}" for what, count in counts.items() if count)]))
    if tally["failed"]:
        raise typer.Exit(SOME_FAILED)


def _count(draft: "Draft", tally: Counter[str]) -> None:
    from cutline.alt.addresses import NeedsAPerson

    for it in draft.missing:
        if isinstance(it.obstacle, NeedsAPerson):
            warn(f"{it}: {it.obstacle}")
            tally["left"] += 1
        elif it.obstacle:
            complain(f"{it}: {it.obstacle}")
            tally["failed"] += 1
        elif it.is_reviewed:
            tally["reviewed" if it.text else "decorative"] += 1
        else:
            tally["model"] += 1


def _print_diff(diff: bytes) -> None:
    """A pipe gets the page's own bytes. A terminal gets nothing that could steer it."""
    if sys.stdout.isatty():
        for line in diff.splitlines():
            print(printable(line.decode(errors="replace").expandtabs()))
    else:
        sys.stdout.buffer.write(diff)
    sys.stdout.flush()
