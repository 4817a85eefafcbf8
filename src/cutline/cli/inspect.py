"""`cutline inspect`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from cutline.cli import options
from cutline.cli.printing import counted, print_json, print_table
from cutline.cli.status import showing_progress
from cutline.corpus.layout import ReadOptions
from cutline.terminal import printable


@options.with_option_groups
def inspect(
    data: Annotated[Path, Argument(help="A folder or a caption file.")],
    *,
    recipe: options.RecipeName = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
    report: options.Report = None,
    reading: ReadOptions,
) -> None:
    """Describe a corpus, and list everything that is wrong with it."""
    from cutline.report.inspection import inspect

    with showing_progress() as listener:
        facts = inspect(
            data, recipe=recipe or "default", settings=options.parse_settings(settings),
            reading=reading, report=report, on_event=listener,
        )  # fmt: skip
    if as_json:
        print_json(facts)
    else:
        _print_facts(facts)


def _print_facts(facts: dict[str, Any]) -> None:
    lengths, vocabulary = facts["lengths"], facts["vocabulary"]
    split = "its own split" if facts["own_split"] else "split by a hash of the names"
    print(
        f"{facts['images']:,} pictures, {facts['captions']:,} captions; "
        f"layout {facts['layout']}, {split}\n"
    )
    print_table(
        [("split", "pictures", "captions", "unknown words")]
        + [
            (name, f"{it['images']:,}", f"{it['captions']:,}", f"{it['unknown_rate']:.1f}%")
            for name, it in facts["splits"].items()
        ],
        "<>>>",
    )
    print(
        f"\nCaptions have {lengths['min']} to {lengths['max']} words, {lengths['mean']:.1f} on "
        f"average; training cuts {lengths['cut']:,} short.\n"
        f"Of {vocabulary['distinct']:,} different words in training, {vocabulary['kept']:,} reach "
        f"the minimum count of {vocabulary['min_count']}.\n"
    )
    print_table(
        [("code", "symbols", "steps a caption", "decoder parameters")]
        + [
            (name, f"{it['symbols']:,}", f"{it['steps']:.1f}", counted(it["decoder_parameters"]))
            for name, it in facts["codes"].items()
        ],
        "<>>>",
    )
    print(f"\nProblems: {len(facts['problems']) or 'none'}")
    for problem in facts["problems"]:
        print(printable(f"{problem['where']}: {problem['cause']}"))
