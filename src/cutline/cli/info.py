"""`cutline info`"""

from typing import Annotated, Any

from typer import Argument, Option

from cutline.cli import options
from cutline.cli.printing import counted, print_json, print_table
from cutline.metrics.names import LABELS


def info(
    model: Annotated[str | None, Argument(help="A model folder, a hub name, or `default`.")] = None,
    recipe: options.RecipeName = None,
    words: Annotated[
        int | None, Option(metavar="N", help="With --recipe: the vocabulary's size.")
    ] = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Describe a model, or what a recipe would make."""
    from cutline.runtime.description import info

    facts = info(model, recipe=recipe, words=words, settings=options.parse_settings(settings))
    if as_json:
        print_json(facts)
        return
    known = facts["encoder_parameters"]
    print_table(
        [
            (
                "decoder",
                f"{counted(facts['decoder_parameters'])} parameters, {facts['symbols']:,} symbols",
            ),
            ("encoder", facts["encoder"] + (f", {known:,} parameters" if known else "")),
            *(_of_a_model(facts) if "path" in facts else []),
        ]
    )
    print()
    spelled = {True: "true", False: "false"}
    print_table(
        [
            (key, spelled[it] if isinstance(it, bool) else str(it))
            for key, it in facts["recipe"].items()
        ]
    )


def _of_a_model(facts: dict[str, Any]) -> list[tuple[str, str]]:
    training = facts["training"]
    scores = ", ".join(f"{LABELS.get(name, name)} {it:.1f}" for name, it in facts["scores"].items())
    return [
        ("words", f"{facts['words']:,}, with start, end and unknown"),
        ("folder", f"{facts['path']} ({facts['bytes'] / 1e6:.1f} MB to ship)"),
        *(
            ("data", f"{it['name']}: {it['images']:,} pictures. {it['credit']}")
            for it in facts["data"]
        ),
        ("made by", training["command"]),
        ("kept", f"epoch {training['best_epoch']} of {len(training['epochs'])}"),
        ("validation", scores or "none"),
        ("confidence", facts["confidence"]),
    ]
