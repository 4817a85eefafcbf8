"""Write reference.md from the commands' help and the settings' docstrings."""

import ast
import inspect
import json
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from cutline import settings
from cutline.cli import app
from cutline.recipe import STAGES, Recipe, load_recipe

PAGE = Path(__file__).with_name("reference.md")


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["| " + " | ".join(it.replace("|", "\\|") for it in row) + " |" for row in rows]
    return "\n".join(["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *lines])


def commands() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        context, rows, needed = typer.Context(command), [], []
        for it in command.params:
            if it.param_type_name == "argument":
                shown = it.name.upper() + "..." * (it.nargs == -1)
                needed.append(shown if it.required else f"[{shown}]")
            else:
                shown = it.get_help_record(context)[0].replace("<", "").replace(">", "")
                needed += [shown] * it.required
            has_default = it.default not in (None, False, "") and not it.required
            default = f" Default: `{it.default}`." * has_default
            rows.append([f"`{shown}`", f"{it.help or ''}{default}".strip()])
        yield f"### {name}"
        yield f"`cutline {' '.join([name, *needed])}`"
        yield command.help
        yield table(["argument", "meaning"], rows)


def docstrings(section: type) -> dict[str, str]:
    (found,) = ast.parse(inspect.getsource(section)).body
    return {
        field.target.id: " ".join(below.value.value.split())
        for field, below in pairwise(found.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def value(it: object) -> str:
    return "" if it in ("", {}) else f"`{it if isinstance(it, str) else json.dumps(it)}`"


def meaning(section: Any, key: str) -> str:
    kind = section.model_fields[key].annotation
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    listed = f"{', '.join(map(value, choices))}. " * bool(choices)
    return listed + docstrings(section)[key]


def recipe_keys() -> Iterator[str]:
    plain, default = Recipe().model_dump(), load_recipe("default").model_dump()
    shared, header = settings.StageSettings, ["key", "if left out", "in `default`", "meaning"]

    def row(section: str, key: str, said: str) -> list[str]:
        own, chosen = plain[section][key], default[section][key]
        return [f"`{section}.{key}`", value(own), value(chosen) * (chosen != own), said]

    for section, field in list(Recipe.model_fields.items())[1:]:
        keys, rows = field.annotation.model_fields, []
        for key in keys:
            is_shared = section in STAGES and key in shared.model_fields
            said = meaning(shared if is_shared else field.annotation, key)
            if is_shared and section != "train":
                said = f"As `train.{key}`."
            rows.append(row(section, key, said))
        yield f"### [{section}]"
        yield table(header, rows)


def page() -> str:
    parts = [
        "# Reference",
        "`python docs/make_reference.py` makes this page from the code.",
        "## Commands",
        "Results go to standard output, and progress and warnings to standard error. The exit "
        "status is 0 if all was done, 1 if some inputs failed, and 2 if nothing could be done.",
        *commands(),
        "## Recipe keys",
        "A key that a [recipe](recipes.md) neither sets nor inherits has the value under "
        '"if left out". Paths in keys are relative to the working folder. The keys of `[train]` '
        "that the later [stages](training.md#stages) lack hold for the whole run.",
        *recipe_keys(),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
