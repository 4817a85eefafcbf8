"""`cutline study`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cutline.cli import options
from cutline.cli.status import NOTHING_DONE, SOME_FAILED, complain, showing_progress


def study(
    file: Annotated[Path, Argument(help="A TOML file of variants to compare.")],
    out: Annotated[Path, Option(metavar="DIR", help="For runs, results and reports. It resumes.")],
    data: Annotated[
        list[str] | None,
        Option("--data", metavar="NAME=PATH", help="Where a corpus that the file names is."),
    ] = None,
    settings: options.Settings = None,
    max_epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="Cut every stage short, to try a study out.")
    ] = None,
    shard: Annotated[str, Option(metavar="K/N", help="Do only part K of N, from 1.")] = "1/1",
    device: options.TrainingDevice = "auto",
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and stop.")] = False,
    report_only: Annotated[
        bool, Option("--report-only", help="Write the reports from the results that are there.")
    ] = False,
) -> None:
    """Train and compare several designs, with intervals and paired tests."""
    from cutline.study import run_study

    with showing_progress() as listener:
        result = run_study(
            file, out, data=options.parse_pairs("--data", data, "NAME=PATH"),
            settings=options.parse_settings(settings), max_epochs=max_epochs,
            shard=shard, device=device, dry_run=dry_run,
            report_only=report_only, on_event=listener,
        )  # fmt: skip
    print(result.markdown, end="")
    for failure in result.failures:
        complain(failure)
    if result.failures:
        raise typer.Exit(SOME_FAILED if result.rows else NOTHING_DONE)
