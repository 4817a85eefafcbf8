"""`cutline explain`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cutline.cli import options
from cutline.cli.status import warn
from cutline.search.options import SearchOptions
from cutline.terminal import printable


@options.with_option_groups
def explain(
    image: Annotated[Path, Argument(help="A picture.")],
    *,
    output: Annotated[Path, Option(metavar="FILE.png|FILE.html", help="What to draw.")],
    model: Annotated[str, Option(metavar="DIR", help="A folder or a hub name.")] = "default",
    heads: Annotated[bool, Option("--heads", help="Show each attention head apart.")] = False,
    font: Annotated[
        Path | None, Option(metavar="FILE", help="For a PNG. Default: one that has the letters.")
    ] = None,
    beam: options.Beam = None,
    search: SearchOptions,
) -> None:
    """Show where a model looks for each word, how sure it is, and its runners-up."""
    from cutline.report.explaining import explain

    result = explain(image, model, output=output, heads=heads, font=font, beam=beam, search=search)
    if all(word.attention is None for word in result.words):
        warn("this decoder doesn't attend, so only the words' probabilities are shown")
    print(printable(result.caption.text))
