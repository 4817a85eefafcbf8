"""Write reference.md from the commands' help and the settings' docstrings."""

import ast
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from cutline.cli import app
from cutline.cli.flags import _GROUPS
from cutline.recipe import STAGES, Recipe, StageSettings, load_recipe

PAGE = Path(__file__).with_name("reference.md")


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["| " + " | ".join(it.replace("|", "\\|") for it in row) + " |" for row in rows]
    return "\n".join(["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *lines])


def commands() -> Iterator[str]:
    """Flags that several commands take together are listed once, after them all."""
    group_of = {
        flag: name for name, it in _GROUPS.items() for flag in inspect.signature(it).parameters
    }
    groups: dict[str, dict[str, str]] = {}
    top: Any = typer.main.get_command(app)
    for name, command in top.commands.items():
        own: dict[str, str] = {}
        needed, shared = [name], {}
        taken = {it.name for it in command.params}
        partly_taken = {group for flag, group in group_of.items() if flag not in taken}
        for it in command.params:
            if it.param_type_name == "argument":
                shown = (it.metavar or it.name.upper()) + "..." * (it.nargs == -1)
                needed.append(shown if it.required else f"[{shown}]")
            else:
                shown = re.sub(r"[][<>]", "", it.get_help_record(typer.Context(command))[0])
                needed += [shown] * it.required
            group = None if group_of.get(it.name) in partly_taken else group_of.get(it.name)
            if group:
                shared[f"[{group}](#flags-for-{group})"] = None
            default = f" Default: `{it.default}`." if it.default else ""
            (groups.setdefault(group, {}) if group else own)[f"`{shown}`"] = it.help + default
        yield f"### {name}"
        yield f"`cutline {' '.join(needed)}`"
        yield command.help + f" It also takes the flags for: {', '.join(shared)}." * bool(shared)
        yield table(["argument", "meaning"], own.items())
    for name, flags in groups.items():
        yield f"### Flags for {name}"
        yield table(["flag", "meaning"], flags.items())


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
    said = docstrings(section)[key]
    is_listed = all(value(it) in said for it in choices)
    return said if is_listed else f"{said} One of {', '.join(map(value, choices))}."


def recipe_keys() -> Iterator[str]:
    plain, default = Recipe().model_dump(), load_recipe("default").model_dump()
    shared, header = StageSettings, ["key", "if left out", "in `default`", "meaning"]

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
